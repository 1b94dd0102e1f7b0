#include "base/memory.h"

#include <malloc.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstdlib>

#include "base/integers.h"

namespace supple {
namespace {

constexpr int64_t huge_page = 2 << 20;

std::byte* align_up(void* address, int64_t alignment) {
  const auto misplaced = static_cast<int64_t>(reinterpret_cast<std::uintptr_t>(address));
  return static_cast<std::byte*>(address) + modulo(-misplaced, alignment);
}

}  // namespace

std::shared_ptr<std::byte> allocate(int64_t bytes) {
  // Aligned by hand: glibc's aligned_alloc bypasses its fast bins and fragments the heap.
  void* block = std::malloc(checked_add(bytes, buffer_alignment));
  if (block == nullptr) fail("cannot allocate {} bytes", bytes);
  // A block this large is often fresh from the system, and small pages take long to fault in.
  if (bytes >= 2 * huge_page) {
    std::byte* first = align_up(block, huge_page);
    madvise(first, (static_cast<std::byte*>(block) + bytes - first) & -huge_page, MADV_HUGEPAGE);
  }
  return {align_up(block, buffer_alignment), [block](std::byte*) { std::free(block); }};
}

void release_free_heap() { malloc_trim(0); }

std::shared_ptr<std::byte> allocate_pages(int64_t bytes) {
  if (bytes < huge_page) return allocate(bytes);
  const int64_t length = checked_add(bytes, huge_page);
  void* block = mmap(nullptr, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (block == MAP_FAILED) fail("cannot allocate {} bytes", bytes);
  std::byte* start = align_up(block, huge_page);
  madvise(start, bytes / huge_page * huge_page, MADV_HUGEPAGE);  // A hint: it may be refused.
  return {start, [block, length](std::byte*) { munmap(block, length); }};
}

std::shared_ptr<std::byte> part_of_pages(std::shared_ptr<std::byte> block, int64_t offset,
                                         int64_t bytes) {
  std::byte* start = block.get() + offset;
  // A weak pointer keeps the deleter, so that lets go of the block itself.
  return {start, [block = std::move(block), bytes](std::byte* part) mutable {
            const int64_t page = sysconf(_SC_PAGESIZE);
            std::byte* first = align_up(part, page);
            if (const int64_t whole = (part + bytes - first) / page * page; whole > 0)
              madvise(first, whole, MADV_DONTNEED);
            block.reset();
          }};
}

}  // namespace supple

#include "runtime/executable_code.h"

#include <sys/mman.h>

#include <algorithm>
#include <cerrno>
#include <system_error>

#include "base/integers.h"
#include "base/memory.h"

namespace supple {

ExecutableCode::ExecutableCode(std::span<const std::string> images) {
  const auto padded = [](const std::string& image) {
    return round_up(std::ssize(image), buffer_alignment);
  };
  int64_t length = 0;
  for (const std::string& image : images) length += padded(image);
  if (length == 0) return;
  void* start = mmap(nullptr, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED) fail("cannot allocate {} bytes for code", length);
  memory_ = {start, [length](void* block) { munmap(block, length); }};
  char* next = static_cast<char*>(start);
  for (const std::string& image : images) {
    std::ranges::copy(image, next);
    entries_.push_back(reinterpret_cast<KernelFunction>(next));
    next += padded(image);
  }
  __builtin___clear_cache(static_cast<char*>(start), next);
  if (mprotect(start, length, PROT_READ | PROT_EXEC) != 0) {
    fail("the system refuses to run generated code: {}", std::generic_category().message(errno));
  }
}

}  // namespace supple

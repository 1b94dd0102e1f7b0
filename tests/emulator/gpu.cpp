#include "gpu.h"

#include <sys/mman.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdio>
#include <cstring>
#include <deque>
#include <map>

namespace supple::emulator {
namespace {

constexpr size_t page = 4096;
constexpr size_t moat = 64 * page;
constexpr size_t alignment = 256;
constexpr size_t largest_block = size_t{1} << 34;
constexpr size_t longest_queue = 2000;
constexpr char filler = -1;

struct Block {
  char* pages = nullptr;  ///< Null for host memory.
  size_t length = 0;
  size_t bytes = 0;
};

struct State {
  std::recursive_mutex mutex;
  Counts counts;
  std::map<const char*, Block> blocks;
  std::deque<std::function<void()>> queue;
  int64_t finished = 0;
  bool is_capturing = false;
  std::vector<std::function<void()>> graph;
};

State& state() {
  static auto* const only = new State();
  return *only;
}

size_t round_up(size_t bytes, size_t unit) { return (bytes + unit - 1) / unit * unit; }

void protect_all(int access) {
  for (const auto& [first, block] : state().blocks) {
    if (block.pages != nullptr) mprotect(block.pages, block.length, access);
  }
}

}  // namespace

void require(bool condition, std::string_view rule) {
  if (condition) return;
  std::fprintf(stderr, "the emulated GPU requires that %.*s\n", static_cast<int>(rule.size()),
               rule.data());
  std::abort();
}

Counts& counts() { return state().counts; }
extern "C" const Counts* supple_emulator_counts() { return &counts(); }

bool declines() { return std::getenv("SUPPLE_TEST_DECLINE") != nullptr; }

bool is_capturing() { return state().is_capturing; }

/// Starts or ends the capture of the one graph.
extern "C" void supple_emulator_capture(bool starts) {
  if (starts) state().graph.clear();
  state().is_capturing = starts;
}

extern "C" void supple_emulator_replay() {
  state().queue.insert(state().queue.end(), state().graph.begin(), state().graph.end());
}

std::unique_lock<std::recursive_mutex> lock_gpu() { return std::unique_lock(state().mutex); }

std::vector<Handle>& context_stack() {
  thread_local std::vector<Handle> stack;
  return stack;
}

void require_context() { require(!context_stack().empty(), "a context is current"); }

void* allocate(size_t bytes) {
  require(bytes > 0, "an allocation is not empty");
  if (bytes > largest_block) return nullptr;
  const size_t length = round_up(bytes, page);
  void* all = mmap(nullptr, length + 2 * moat, PROT_NONE,
                   MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (all == MAP_FAILED) return nullptr;
  char* pages = static_cast<char*>(all) + moat;
  mprotect(pages, length, PROT_READ | PROT_WRITE);
  std::memset(pages, filler, length);
  mprotect(pages, length, PROT_NONE);
  char* first = pages + length - round_up(bytes, alignment);
  state().blocks[first] = {pages, length, bytes};
  return first;
}

void release(void* address) {
  char* first = static_cast<char*>(address);
  require(state().blocks.contains(first), "only allocated memory is freed");
  const auto [pages, length, bytes] = state().blocks[first];
  const auto is_untouched = [](char byte) { return byte == filler; };
  require(std::all_of(pages, first, is_untouched) &&
              std::all_of(first + bytes, pages + length, is_untouched),
          "nothing is written outside an allocation");
  munmap(pages - moat, length + 2 * moat);
  state().blocks.erase(first);
}

void share_with_gpu(const void* address, size_t bytes) {
  state().blocks[static_cast<const char*>(address)] = {.bytes = bytes};
}

bool is_on_gpu(const void* address) {
  const auto after = state().blocks.upper_bound(static_cast<const char*>(address));
  if (after == state().blocks.begin()) return false;
  const auto& [first, block] = *std::prev(after);
  return address <= first + block.bytes;
}

void enqueue(Handle stream, std::function<void()> work) {
  require_context();
  counts().last_stream = stream;
  if (is_capturing()) return state().graph.push_back(std::move(work));
  state().queue.push_back(std::move(work));
  if (state().queue.size() > longest_queue) finish_up_to(queue_position());
}

int64_t queue_position() { return state().finished + std::ssize(state().queue); }

void finish_up_to(int64_t position) {
  require(!is_capturing(), "nothing waits while a graph is captured");
  if (state().finished >= position) return;
  protect_all(PROT_READ | PROT_WRITE);
  for (; state().finished < position; ++state().finished) {
    state().queue.front()();
    state().queue.pop_front();
  }
  protect_all(PROT_NONE);
}

double read(DType dtype, const void* first, int64_t offset) {
  switch (dtype) {
    case DType::f16: return static_cast<const _Float16*>(first)[offset];
    case DType::bf16:
      return std::bit_cast<float>(std::uint32_t{static_cast<const std::uint16_t*>(first)[offset]}
                                  << 16);
    case DType::f32: return static_cast<const float*>(first)[offset];
    default: return static_cast<const double*>(first)[offset];
  }
}

void write(DType dtype, void* first, int64_t offset, double value) {
  const auto single = static_cast<float>(value);
  const auto bits = std::bit_cast<std::uint32_t>(single);
  switch (dtype) {
    case DType::f16: static_cast<_Float16*>(first)[offset] = static_cast<_Float16>(single); break;
    case DType::bf16:
      static_cast<std::uint16_t*>(first)[offset] =
          std::isnan(value) ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
      break;
    case DType::f32: static_cast<float*>(first)[offset] = single; break;
    default: static_cast<double*>(first)[offset] = value;
  }
}

}  // namespace supple::emulator

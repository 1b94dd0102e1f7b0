#include "threads.h"

#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <span>

#include "gpu.h"

/// Saves this stack in `from` and goes on with `to`. Unlike `swapcontext`, it makes no system call.
extern "C" void supple_switch_stacks(void** from, void* to);
asm(R"(
  .text
  .globl supple_switch_stacks
  .hidden supple_switch_stacks
supple_switch_stacks:
  .irp name, rbx, rbp, r12, r13, r14, r15
  push %\name
  .endr
  mov %rsp, (%rdi)
  mov %rsi, %rsp
  .irp name, r15, r14, r13, r12, rbp, rbx
  pop %\name
  .endr
  ret
)");

namespace supple::emulator {
namespace {

constexpr size_t warp_size = 32;
constexpr size_t max_threads = 1024;
/// The odd part keeps the stacks' tops out of one another's cache sets.
constexpr size_t stack_bytes = (size_t{256} << 10) + 320;
constexpr size_t saved_registers = 6;

enum class Stop : std::uint8_t { barrier, shuffle, end };

struct Fiber {
  void* stack = nullptr;
  Dim3 index{};
  Stop stop = Stop::end;
  unsigned long long given = 0;
  unsigned long long taken = 0;
  unsigned source = 0;
};

struct Scheduler {
  const Entry* entry = nullptr;
  void* const* arguments = nullptr;
  Fiber* current = nullptr;
  void* stack = nullptr;
} scheduler;

void pause(Stop stop) {
  scheduler.current->stop = stop;
  supple_switch_stacks(&scheduler.current->stack, scheduler.stack);
}

void start() {
  scheduler.entry->run(scheduler.arguments);
  pause(Stop::end);
}

unsigned long long exchange(unsigned long long value, unsigned from) {
  scheduler.current->given = value;
  scheduler.current->source = from;
  pause(Stop::shuffle);
  return scheduler.current->taken;
}

/// A stack that goes to `start` when it is switched to.
void* fresh_stack(size_t thread) {
  static char* const memory =
      static_cast<char*>(mmap(nullptr, max_threads * stack_bytes, PROT_READ | PROT_WRITE,
                              MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
  void** return_address = reinterpret_cast<void**>(memory + (thread + 1) * stack_bytes) - 2;
  *return_address = reinterpret_cast<void*>(start);
  return static_cast<void*>(return_address - saved_registers);
}

/// Runs up to the warp's next barrier, or its end.
Stop run_warp(std::span<Fiber> warp) {
  for (;;) {
    for (Fiber& fiber : warp) {
      scheduler.current = &fiber;
      scheduler.entry->thread->index = fiber.index;
      supple_switch_stacks(&scheduler.stack, fiber.stack);
      require(fiber.stop == warp[0].stop,
              "all the threads of a warp reach each shuffle and barrier");
    }
    if (warp[0].stop != Stop::shuffle) return warp[0].stop;
    for (Fiber& fiber : warp) fiber.taken = warp[fiber.source].given;
  }
}

}  // namespace

void run_grid(const Entry& entry, unsigned blocks, Dim3 block_size, void* const* arguments) {
  static std::array<Fiber, max_threads> fibers;
  static bool is_reversed = false;
  const size_t count = size_t{block_size.x} * block_size.y;
  require(count % warp_size == 0 && count <= max_threads,
          "a block is whole warps, and at most 1024 threads");
  scheduler = {&entry, arguments};
  for (unsigned block = 0; block < blocks; ++block) {
    *entry.thread = {{}, {block, 0, 0}, block_size, [] { pause(Stop::barrier); }, exchange};
    for (unsigned i = 0; i < count; ++i)
      fibers[i] = {fresh_stack(i), {i % block_size.x, i / block_size.x, 0}};
    is_reversed = !is_reversed;
    for (size_t waiting = count; waiting > 0;) {
      waiting = 0;
      for (size_t first = 0; first < count; first += warp_size) {
        const auto warp =
            std::span(fibers).subspan(is_reversed ? count - warp_size - first : first, warp_size);
        if (run_warp(warp) == Stop::barrier) waiting += warp_size;
      }
      require(waiting == 0 || waiting == count, "all the warps of a block reach each barrier");
    }
  }
}

}  // namespace supple::emulator

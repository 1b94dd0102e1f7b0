#include "guarded_run.h"

#include <sys/mman.h>

#include <cstring>

#include "runtime/bind.h"
#include "runtime/room.h"
#include "runtime/steps.h"

namespace supple::test {
namespace {

std::shared_ptr<std::byte> guarded(int64_t bytes, Guard guard) {
  constexpr int64_t page = 4096;
  constexpr int64_t moat = 256 * page;
  const int64_t usable = round_up(bytes, page);
  const int64_t length = usable + 2 * moat;
  void* block = mmap(nullptr, length, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  SUPPLE_ASSERT(block != MAP_FAILED);
  std::byte* first = static_cast<std::byte*>(block) + moat;
  SUPPLE_ASSERT(mprotect(first, usable, PROT_READ | PROT_WRITE) == 0);
  std::memset(first, 0xff, usable);
  return {guard == Guard::before ? first : first + usable - bytes,
          [=](std::byte*) { munmap(block, length); }};
}

}  // namespace

Tensors run_guarded(const Executor& executor, const Tensors& inputs, Guard guard) {
  const Plan& plan = executor.plan();
  Frame frame(plan);
  bind_sizes(plan, inputs, frame.values);
  for (const Growth& growth : plan.growths)
    frame.values[growth.capacity] = frame.dims(plan.outputs[growth.output].shape)[growth.axis];
  static_cast<void>(plan.sizes.run(frame.values));
  Tensors outputs(plan.outputs.size());
  std::vector<std::shared_ptr<std::byte>> memory;
  for (const Buffer& buffer : plan.buffers) {
    const auto& block = memory.emplace_back(guarded(frame.values[buffer.bytes], guard));
    frame.buffers[memory.size() - 1] = block.get();
    if (buffer.home == Buffer::Home::input) inputs[buffer.position].copy_to(block.get());
    if (buffer.home == Buffer::Home::constant) plan.constants[buffer.position].copy_to(block.get());
    if (buffer.home != Buffer::Home::output) continue;
    const Port& port = plan.outputs[buffer.position];
    outputs[buffer.position] =
        Tensor::borrow(port.info.dtype, frame.dims(port.shape), block.get(), block);
  }
  for (const Growth& growth : plan.growths)
    copy_head(inputs[growth.input], outputs[growth.output], growth.axis, 1);
  const ScratchBytes bytes = scratch_bytes(plan, frame, executor.cpu(), 1);
  const auto scratch = guarded(bytes.total(), guard);
  run_steps(plan, executor.code(), frame, executor.cpu(), 1, scratch.get(), bytes);
  return outputs;
}

}  // namespace supple::test

// Scans, sorts and scatters on a GPU.
#include "kernels/axis/lines.h"
#include "kernels/cuda/faults.h"

namespace supple::cuda {
namespace {

Lines lines_of(const Invocation& call) {
  const axis::Lines lines(call);
  return {lines.outer, lines.length, lines.inner};
}

int64_t volume(const Lines& lines) { return lines.outer * lines.length * lines.inner; }

Owned allocate_positions(const Queue& queue, int64_t count) {
  return allocate(queue.gpu(), checked_mul(count, sizeof(int64_t)));
}

/// Writes the first `count` positions of each line in sorted order.
void sort(Queue& queue, size_t code, const void* keys, const Lines& lines, int64_t count,
          bool descending, void* result) {
  Owned sorted;
  for (int64_t run = 1; run == 1 || run < lines.length; run *= 2) {
    const bool is_last = 2 * run >= lines.length;
    const Owned merged = is_last ? Owned() : allocate_positions(queue, volume(lines));
    queue.launch(code, launch_shape(volume(lines)), is_last ? result : merged.get(), sorted.get(),
                 keys, lines, run, is_last ? count : lines.length, int64_t{descending});
    sorted = merged;
  }
}

}  // namespace

void run_sort(const Invocation& call, Queue& queue, FaultWatch& /*faults*/) {
  sort(queue, call.arguments().gpu_codes[0], call.data(call.operand(0)), lines_of(call),
       call.extent(call.result(), 1), call.attribute("descending") != 0, call.data(call.result()));
}

void run_scan(const Invocation& call, Queue& queue, FaultWatch& /*faults*/) {
  const Lines lines = lines_of(call);
  queue.launch(call.arguments().gpu_codes[0],
               launch_shape({Grid::Mapping::columns}, lines.outer * lines.inner, lines.length),
               call.data(call.result()), call.data(call.operand(0)), lines,
               int64_t{axis::combine_of(call) == axis::Combine::multiply});
}

/// Its three kernels check the positions, sort them, and write.
void run_scatter(const Invocation& call, Queue& queue, FaultWatch& faults) {
  const std::vector<size_t>& codes = call.arguments().gpu_codes;
  const Lines lines = lines_of(call);
  const int64_t count = call.extent(call.operand(2), 0);
  const Owned positions = allocate_positions(queue, count);
  const Owned order = allocate_positions(queue, count);
  faults.watch({&call.arguments().failure.value(), 1}, [&](void* fault, int64_t site) {
    queue.launch(codes[0], launch_shape(count), positions.get(), call.data(call.operand(2)), count,
                 lines.length, int64_t{call.attribute("wrap") != 0}, fault, site);
  });
  sort(queue, codes[1], positions.get(), {1, count, 1}, count, false, order.get());
  queue.launch(codes[2], launch_shape(volume(lines)), call.data(call.result()),
               call.data(call.operand(0)), call.data(call.operand(1)), positions.get(), order.get(),
               lines, count);
}

}  // namespace supple::cuda

#include "kernels/cuda/axis_ops.h"

namespace supple::cuda {
namespace {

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

void run_axis_op(Queue& queue, const AxisJob& job, std::span<const size_t> codes,
                 FaultWatch& faults, const KernelFailure& failure) {
  const AxisOptions& options = job.options;
  const Lines lines{job.outer, job.length, job.inner};
  if (options.kind == AxisOptions::Kind::sort)
    return sort(queue, codes[0], job.source, lines, job.count, options.descending, job.result);
  if (options.kind == AxisOptions::Kind::scan) {
    if (volume(lines) == 0) return;
    return queue.launch(
        codes[0], launch_shape({Grid::Mapping::columns}, job.outer * job.inner, job.length),
        job.result, job.source, lines, int64_t{options.combine == AxisOptions::Combine::multiply});
  }
  const Owned positions = allocate_positions(queue, job.count);
  const Owned order = allocate_positions(queue, job.count);
  faults.watch({&failure, 1}, [&](void* fault, int64_t site) {
    queue.launch(codes[0], launch_shape(job.count), positions.get(), job.positions, job.count,
                 job.length, int64_t{options.wrap}, fault, site);
  });
  sort(queue, codes[1], positions.get(), {1, job.count, 1}, job.count, false, order.get());
  queue.launch(codes[2], launch_shape(volume(lines)), job.result, job.source, job.updates,
               positions.get(), order.get(), lines, job.count);
}

}  // namespace supple::cuda

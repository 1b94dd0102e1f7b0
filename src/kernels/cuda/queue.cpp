#include "kernels/cuda/queue.h"

#include <algorithm>
#include <bit>
#include <limits>

#include "base/counters.h"
#include "base/integers.h"

namespace supple::cuda {
namespace {

constexpr int64_t usual_block = 256;
/// About as many threads as a large GPU runs at once.
constexpr int64_t busy_threads = int64_t{1} << 18;
/// With this many for each thread, loads overlap and the fold costs little.
constexpr int64_t packs_for_each = 4;
constexpr size_t copy_code = 0;

/// The least power of two that is at least `wanted`, up to `most`.
int64_t power_of_two(int64_t wanted, int64_t most) {
  return static_cast<int64_t>(
      std::bit_ceil(static_cast<std::uint64_t>(std::clamp<int64_t>(wanted, 1, most))));
}

}  // namespace

LaunchShape launch_shape(int64_t threads) { return {divide_up(threads, usual_block), usual_block}; }

LaunchShape launch_shape(const Grid& grid, int64_t rows, int64_t columns) {
  if (grid.mapping == Grid::Mapping::elements) return launch_shape(rows);
  if (grid.mapping == Grid::Mapping::tiles) return {rows, Grid::tile_side, Grid::tile_rows_at_once};
  // With few cells, each gets more threads.
  const int64_t spare = std::min(columns, busy_threads / rows);
  if (grid.mapping == Grid::Mapping::rows) {
    const int64_t share =
        grid.kept_packs > 0 ? std::min<int64_t>(grid.kept_packs, packs_for_each) : packs_for_each;
    const int64_t team = power_of_two(std::max(divide_up(columns, share), spare), Grid::max_block);
    const int64_t cells = std::max<int64_t>(usual_block / team, 1);
    return {divide_up(rows, cells), team, cells};
  }
  const int64_t team = power_of_two(divide_up(spare, packs_for_each),
                                    Grid::max_block / power_of_two(rows, Grid::warp));
  const int64_t cells = std::max(power_of_two(rows, Grid::warp), usual_block / team);
  return {divide_up(rows, cells), cells, team};
}

Queue::~Queue() { counters().kernels_launched.fetch_add(launched_, std::memory_order_relaxed); }

void Queue::launch_with(size_t code, LaunchShape shape, void** arguments) {
  if (shape.blocks == 0) return;
  if (shape.blocks > std::numeric_limits<int>::max())
    fail("a kernel needs {} blocks, which is too many for a GPU", shape.blocks);
  driver().cuLaunchKernel(functions_[code], shape.blocks, 1, 1, shape.x, shape.y, 1, 0, stream_,
                          arguments, nullptr);
  ++launched_;
}

Tensor Queue::clone(const Tensor& tensor) {
  static_assert(Layout::max_rank == max_rank);
  Tensor copy = empty(gpu_, tensor.dtype(), tensor.shape());
  Layout layout{static_cast<int64_t>(tensor.rank())};
  std::ranges::copy(tensor.shape(), layout.shape);
  std::ranges::copy(tensor.strides(), layout.strides);
  const int64_t count = tensor.element_count();
  launch(copy_code, launch_shape(count), copy.data(), tensor.data(), count, size_of(tensor.dtype()),
         layout);
  return copy;
}

void Queue::fill_with_zeros(const Tensor& dense) {
  driver().cuMemsetD8Async(dense.data(), 0, dense.byte_count(), stream_);
  ++launched_;
}

}  // namespace supple::cuda

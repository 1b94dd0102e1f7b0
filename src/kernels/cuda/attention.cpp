// Attention on 16-bit floats, of rank 5 at most. The call's one size, if it has one, is the lead of
// a causal mask. cuDNN takes it, unless it declines or there are few queries.
#include <algorithm>

#include "base/counters.h"
#include "base/integers.h"
#include "kernels/cuda/dnn_attention.h"
#include "kernels/table.h"

namespace supple::cuda {
namespace {

/// Up to here, as in decoding, the time goes to reading the keys, and each call has a new length,
/// for which cuDNN may take milliseconds to plan.
constexpr int64_t few_queries = 8;
/// About as many as a large GPU runs at once.
constexpr int64_t busy_blocks = 512;
constexpr int64_t min_stretch_length = 128;

/// Sizes or strides as [batch, groups, heads, rows, columns], with `absent` for the axes it lacks.
std::array<int64_t, 5> as_five(const Dims& given, int64_t absent) {
  const size_t rank = given.size();
  return {rank > 2 ? given[0] : absent, rank > 4 ? given[1] : absent,
          rank > 3 ? given[rank - 3] : absent, given[rank - 2], given[rank - 1]};
}

AttentionJob job_of(const Invocation& call, Device device) {
  const auto strides_of = [&](const Operand& operand) -> AttentionShape::Strides {
    const auto [batch, group, head, row, column] =
        as_five(call.tensor(operand, device).strides(), 0);
    return {batch, group, head, row, column};
  };
  const Operand* bias = call.find(3);
  const auto [batch, groups, heads, queries, width] =
      as_five(call.tensor(call.result(), device).shape(), 1);
  const int64_t keys = call.extent(call.operand(1), -2);
  const int64_t lead = call.arguments().sizes.empty() ? keys : std::min(call.size(0), keys);
  return {
      call.result().dtype,
      call.data(call.operand(0)),
      call.data(call.operand(1)),
      call.data(call.operand(2)),
      bias != nullptr ? call.data(*bias) : nullptr,
      call.data(call.result()),
      static_cast<float>(call.attribute("scale")),
      {batch, groups, heads, queries, keys, call.extent(call.operand(0), -1), width, lead,
       call.attribute("zero_masked") != 0 || keys == 0 ? 1 : 0, strides_of(call.operand(0)),
       strides_of(call.operand(1)), strides_of(call.operand(2)),
       bias != nullptr ? strides_of(*bias) : AttentionShape::Strides(), strides_of(call.result())}};
}

/// The first kernel attends, and the second joins the stretches.
void attend_in_tiles(Queue& queue, std::span<const size_t> codes, const AttentionJob& job) {
  SUPPLE_ASSERT(codes.size() == 2);
  const AttentionShape& shape = job.shape;
  const int64_t heads = shape.batch * shape.groups * shape.heads;
  AttentionCuts cuts{.sharers = shape.k.head == 0 && shape.v.head == 0 ? shape.heads : 1};
  cuts.tiles = divide_up(shape.queries * cuts.sharers, AttentionShape::tile_side);
  const int64_t tiles = heads / cuts.sharers * cuts.tiles;
  cuts.stretch_length =
      round_up(std::max(divide_up(shape.keys, divide_up(busy_blocks, tiles)), min_stretch_length),
               AttentionShape::tile_side);
  cuts.stretches = std::max<int64_t>(divide_up(shape.keys, cuts.stretch_length), 1);

  const int64_t rows = heads * shape.queries;
  const Tensor parts = empty(queue.gpu(), DType::f32,
                             {cuts.stretches > 1 ? rows : 0, cuts.stretches, shape.width + 2});
  queue.launch(codes[0], {tiles * cuts.stretches, Grid::warp, AttentionShape::warps}, job.result,
               parts.data(), job.q, job.k, job.v, job.bias, shape, cuts, job.scale);
  if (cuts.stretches > 1) {
    queue.launch(codes[1], launch_shape(rows * shape.width), job.result, parts.data(), shape,
                 cuts.stretches);
  }
}

}  // namespace

void run_attention(const Invocation& call, Queue& queue, FaultWatch& /*faults*/) {
  const AttentionJob job = job_of(call, queue.gpu().device);
  if (job.shape.queries > few_queries && job.shape.keys > 1) {
    const std::optional<std::string> refusal = attend_with_cudnn(queue, job);
    if (!refusal) return;
    count_fallback("cuDNN attention: " + *refusal);
  }
  attend_in_tiles(queue, call.arguments().gpu_codes, job);
}

}  // namespace supple::cuda

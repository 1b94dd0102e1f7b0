// Attention on 16-bit floats with an online softmax, for the calls that cuDNN declines. A warp
// takes one query: its threads score 32 keys at a time, and then share out the columns of their
// values.

using supple::cuda::AttentionShape;

SUPPLE_KERNEL(Element* result, const Element* q, const Element* k, const Element* v,
              const Element* bias, AttentionShape shape, f32 scale) {
  constexpr int columns = AttentionShape::max_head_size / warp_size;
  const u32 lane = threadIdx.x % warp_size;
  i64 batch = thread_number() / warp_size;
  if (batch >= shape.batch * shape.heads * shape.queries) return;
  const i64 query = size::peel<i64>(batch, shape.queries);
  const i64 head = size::peel<i64>(batch, shape.heads);
  const auto offset = [&](const AttentionShape::Strides& strides, i64 row, i64 column) {
    return batch * strides.batch + head * strides.head + row * strides.row +
           column * strides.column;
  };
  const f32 lowest = __uint_as_float(0xff800000);

  f32 peak = lowest;
  f32 total = 0;
  f32 sums[columns] = {};
  for (i64 first = 0; first < shape.keys; first += warp_size) {
    const i64 key = first + lane;
    f32 score = lowest;
    if (key < shape.keys) {
      f32 dot = 0;
      for (i64 i = 0; i < shape.depth; ++i)
        dot = fmaf(cast<f32>(q[offset(shape.q, query, i)]), cast<f32>(k[offset(shape.k, key, i)]),
                   dot);
      score = dot * scale + (bias != nullptr ? cast<f32>(bias[offset(shape.bias, query, key)]) : 0);
    }
    const f32 next_peak =
        op::max(peak, fold_in_warp(score, warp_size, [](f32 a, f32 b) { return op::max(a, b); }));
    const f32 shift = next_peak == lowest ? 0 : next_peak;
    const f32 shrink = expf(peak - shift);
    const f32 weight = expf(score - shift);
    peak = next_peak;
    total = total * shrink + weight;
    EACH(columns) sums[e] *= shrink;
    for (int other = 0; other < size::min<i64>(shape.keys - first, warp_size); ++other) {
      const f32 share = __shfl_sync(whole_warp, weight, other);
      EACH(columns) {
        const i64 column = e * warp_size + lane;
        if (column < shape.width)
          sums[e] = fmaf(share, cast<f32>(v[offset(shape.v, first + other, column)]), sums[e]);
      }
    }
  }
  total = fold_in_warp(total, warp_size, [](f32 a, f32 b) { return a + b; });
  EACH(columns) {
    const i64 column = e * warp_size + lane;
    if (column < shape.width)
      result[offset(shape.result, query, column)] =
          cast<Element>(shape.keys == 0 ? 0.0F : sums[e] / total);
  }
}

// Attention on 16-bit floats with an online softmax. A block takes a tile of queries through a
// stretch of keys, a tile at a time, in shared memory. Each warp has a few of the queries: its
// threads score a key each, and then share out the columns of the values.
#include "attention.cuh"

constexpr int side = AttentionShape::tile_side;
constexpr int warps = AttentionShape::warps;
constexpr int widest = AttentionShape::max_head_size;
constexpr int own_rows = side / warps;
constexpr int own_columns = widest / warp_size;
/// The size of a head is a multiple of this.
constexpr int pack_size = 8;

/// The block copies the first `live` rows of a tile, and makes the rest zeros.
template <class To, int Pitch, class Start>
void fill_tile(To (&tile)[side][Pitch], int live, int columns, i64 stride, Start start_of) {
  const int packs = columns / pack_size;
  for (int i = threadIdx.y * warp_size + threadIdx.x; i < side * packs; i += warps * warp_size) {
    const int row = i / packs;
    const int column = i % packs * pack_size;
    const auto pack =
        load<pack_size>(start_of(row) + column * stride, stride, row < live ? pack_size : 0);
    EACH(pack_size) {
      if constexpr (is_same<To, f32>) {
        tile[row][column + e] = cast<f32>(pack.at[e]);
      } else {
        tile[row][column + e] = pack.at[e];
      }
    }
  }
}

SUPPLE_KERNEL(Element* result, f32* parts, const Element* q, const Element* k, const Element* v,
              const Element* bias, AttentionShape shape, supple::cuda::AttentionCuts cuts,
              f32 scale) {
  __shared__ f32 queries[side][widest];
  __shared__ f32 keys[side][widest + 1];  // The spare column spreads the keys over the banks.
  __shared__ Element values[side][widest];
  const int lane = threadIdx.x;
  const int depth = int(shape.depth);
  i64 rest = blockIdx.x;
  const i64 stretch = size::peel<i64>(rest, cuts.stretches);
  const i64 top = size::peel<i64>(rest, cuts.tiles) * side;
  const i64 first_head = size::peel<i64>(rest, shape.heads / cuts.sharers) * cuts.sharers;
  const i64 group = size::peel<i64>(rest, shape.groups);
  const Head shared = {rest, group, first_head};
  const int live_rows = int(size::min<i64>(shape.queries * cuts.sharers - top, side));
  const auto query_of = [&](int row) { return size::quotient<i64>(top + row, cuts.sharers); };
  const auto head_of = [&](int row) {
    return Head{rest, group, first_head + size::remainder<i64>(top + row, cuts.sharers)};
  };
  const auto own_row = [](int r) { return int(r * warps + threadIdx.y); };
  fill_tile(queries, live_rows, depth, shape.q.column,
            [&](int row) { return q + head_of(row).offset(shape.q, query_of(row), 0); });

  f32 peaks[own_rows];
  f32 totals[own_rows] = {};  // Of this thread's keys.
  f32 sums[own_rows][own_columns] = {};
  EACH(own_rows) peaks[e] = hidden_score();
  const i64 end = size::min<i64>(size::min<i64>((stretch + 1) * cuts.stretch_length, shape.keys),
                                 query_of(live_rows - 1) + shape.lead + 1);
  for (i64 first = stretch * cuts.stretch_length; first < end; first += side) {
    const int live_keys = int(size::min<i64>(end - first, side));
    __syncthreads();
    fill_tile(keys, live_keys, depth, shape.k.column,
              [&](int row) { return k + shared.offset(shape.k, first + row, 0); });
    fill_tile(values, live_keys, int(shape.width), shape.v.column,
              [&](int row) { return v + shared.offset(shape.v, first + row, 0); });
    __syncthreads();
    if (own_row(0) >= live_rows) continue;

    f32 weights[own_rows] = {};
    for (int i = 0; i < depth; ++i)
      EACH(own_rows) weights[e] = fmaf(queries[own_row(e)][i], keys[lane][i], weights[e]);
#pragma unroll
    for (int r = 0; r < own_rows; ++r) {
      if (own_row(r) >= live_rows) continue;
      const i64 query = query_of(own_row(r));
      f32 score = hidden_score();
      if (lane < live_keys && first + lane <= query + shape.lead) {
        score = weights[r] * scale;
        if (bias != nullptr)
          score += cast<f32>(bias[head_of(own_row(r)).offset(shape.bias, query, first + lane)]);
      }
      const f32 peak = op::max(
          peaks[r], fold_in_warp(score, warp_size, [](f32 a, f32 b) { return op::max(a, b); }));
      const f32 shrink = expf(peaks[r] - shift_for(peak));
      weights[r] = expf(score - shift_for(peak));
      peaks[r] = peak;
      totals[r] = totals[r] * shrink + weights[r];
      EACH(own_columns) sums[r][e] *= shrink;
    }
    for (int key = 0; key < live_keys; ++key) {
      f32 row[own_columns];
      EACH(own_columns) {
        const int column = e * warp_size + lane;
        row[e] = column < shape.width ? cast<f32>(values[key][column]) : 0;
      }
#pragma unroll
      for (int r = 0; r < own_rows; ++r) {
        if (own_row(r) >= live_rows) continue;
        const f32 weight = __shfl_sync(whole_warp, weights[r], key);
        EACH(own_columns) sums[r][e] = fmaf(weight, row[e], sums[r][e]);
      }
    }
  }

#pragma unroll
  for (int r = 0; r < own_rows; ++r) {
    if (own_row(r) >= live_rows) continue;
    const f32 total = fold_in_warp(totals[r], warp_size, [](f32 a, f32 b) { return a + b; });
    const Head head = head_of(own_row(r));
    const i64 query = query_of(own_row(r));
    const i64 row =
        ((rest * shape.groups + group) * shape.heads + head.head) * shape.queries + query;
    const i64 part = (row * cuts.stretches + stretch) * (shape.width + 2);
    EACH(own_columns) {
      const int column = e * warp_size + lane;
      if (column >= shape.width) continue;
      if (cuts.stretches > 1) {
        parts[part + column] = sums[r][e];
      } else {
        result[head.offset(shape.result, query, column)] = averaged(sums[r][e], total, shape);
      }
    }
    if (cuts.stretches > 1 && lane < 2)
      parts[part + shape.width + lane] = lane == 0 ? peaks[r] : total;
  }
}

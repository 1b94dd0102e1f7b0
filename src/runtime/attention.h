// Fused, threaded f32 attention. It takes keys a tile at a time, with an online softmax.
#pragma once

#include "kernels/matrices.h"
#include "sym/expr.h"

namespace supple {

/// The operands and attributes are those of the `attention` op.
struct Attention {
  Dims batch;
  int64_t queries = 0;
  int64_t keys = 0;
  int64_t depth = 0;  ///< Of a query or a key.
  int64_t width = 0;  ///< Of a value.
  Matrices<float> q;
  Matrices<float> k;
  Matrices<float> v;
  Matrices<float> bias;
  Matrices<std::uint8_t> keep;
  Matrices<float> result;  ///< Written to. Its rows are contiguous.
  ScoreOptions options;
};

/// The scratch bytes that each thread needs.
sym::Expr attention_scratch_bytes(Isa isa, sym::Expr depth, sym::Expr width);

/// The result must not be empty.
void run_attention(const Attention& job, const Workers& workers);

}  // namespace supple

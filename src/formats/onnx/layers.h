// The parts of transformers that ONNX's own ops and ONNX Runtime's have in common.
#pragma once

#include <cmath>

#include "formats/onnx/call.h"

namespace supple::onnx {

/// [batch, heads, length, depth], from that or from [batch, length, heads * depth], and back.
Value split_heads(Value x, int64_t heads);
Value merge_heads(Value x);
/// Repeats each head of [batch, heads, ...] until there are `heads`.
Value repeat_heads(Value x, Expr heads);
/// `x` after `past` along the length, if there is a past.
Value appended(Value past, Value x);

/// The operands have their heads split. Masks broadcast to [batch, heads, queries, keys].
struct Attention {
  Value q;
  Value k;
  Value v;
  std::optional<double> scale;  ///< By default, 1 over the root of the depth.
  double softcap = 0;           ///< Unless it is positive, there is no cap.
  Value bias;
  Value keep;
  Value sinks;  ///< One more score for each head, which takes its share of the weight and has no
                ///< value.
  double fill = -std::numeric_limits<double>::infinity();

  void add_bias(Value more);
  void keep_only(Value allowed);
  /// The position of each query among the keys, if the first is at `offset`, and that of each key.
  [[nodiscard]] Value query_positions(Value offset) const;
  [[nodiscard]] Value key_positions() const;

  /// The scores when scaled, when capped and when masked, and then the weights.
  [[nodiscard]] Values stages() const;
  /// A query that may see no key gets zeros.
  [[nodiscard]] Value result() const;
};

/// Turns the first pairs of each head of `x` by angles given as [batch, length, pairs].
Value rotate(Value x, Value cosines, Value sines, bool is_interleaved);

/// `x` over the root of its mean square along the axes from `axis` on, and then 1 over that root.
Values normalize_by_rms(Value x, int64_t axis, double epsilon);

}  // namespace supple::onnx

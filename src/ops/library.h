// Library ops in the dtypes and forms that hand-written kernels take, or else in other primitives.
#pragma once

#include "ir/graph.h"

namespace supple::ops {

/// The library op `value` for the CPU's kernels, perhaps in a wider dtype. It is absent if the op
/// suits them as it is.
Value widened_library_op(Value value);

/// An attention's masks as one of each kind. Either may be absent.
struct AttentionMasks {
  AttentionMasks(const Values& operands, const Attributes& at);

  /// Scales, caps and masks the products of queries with keys.
  [[nodiscard]] Value scores(Value products, const Attributes& at) const;

  Value bias;
  Value keep;  ///< Where it is false, the score is `fill`.
};

/// Attention as two products and a softmax, in the dtype that it is computed in.
Value attention_by_products(const Node& attention);

/// `mask_peaks` as reductions of all the scores.
Value mask_peaks_by_reductions(const Node& peaks);

/// What `convolve` does to its sums: it adds the bias, if there is one, and clamps.
Value finish_convolution(Value sums, Value bias, const Attributes& at);

/// The value of the 16-bit dtype `half` that gives `value` when it is widened, if one is at hand.
Value narrowed(Value value, DType half);

}  // namespace supple::ops

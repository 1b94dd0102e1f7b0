// The meaning of each primitive on whole tensors. For use inside `ir` only.
#pragma once

#include <span>

#include "ir/graph.h"

namespace supple::reference {

/// A node with this call's operands and sizes.
struct Call {
  const Node& node;
  std::span<const Tensor> operands;
  FunctionRef<int64_t(Expr)> evaluate;

  [[nodiscard]] Dims dims(const Shape& shape) const;
  /// An uninitialised tensor of the node's type.
  [[nodiscard]] Tensor new_result() const;
};

/// Runs any primitive that takes tensors and gives one.
Tensor compute(const Call& call);

Tensor convolve(const Call& call);

/// `size` elements along `axis`, as a view.
Tensor slice(const Tensor& x, int64_t axis, int64_t start, int64_t size, int64_t step = 1);
Tensor reshape(const Tensor& x, const Dims& shape);

}  // namespace supple::reference

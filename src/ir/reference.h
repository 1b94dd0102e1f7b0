// The meaning of each primitive on whole tensors. For use inside `ir` only.
#pragma once

#include <span>

#include "base/number.h"
#include "ir/graph.h"

namespace supple::reference {

/// A node with this call's operands and sizes.
struct ReferenceCall {
  const Node& node;
  std::span<const Tensor> operands;
  FunctionRef<int64_t(Expr)> evaluate;

  [[nodiscard]] Dims dims(const Shape& shape) const;
  /// An uninitialised tensor of the node's type.
  [[nodiscard]] Tensor new_result() const;
};

/// Runs any primitive that takes tensors and gives one.
Tensor compute(const ReferenceCall& call);

// The meaning of a library op has the name of its descriptor.
#define SUPPLE_LIBRARY(name, rule, operands, attributes, traits, descriptor) \
  Tensor descriptor(const ReferenceCall& call);
#include "ir/ops.def"

inline void set_element(const Tensor& dense, int64_t position, Number number) {
  write_number(dense.dtype(), dense.data() + position * size_of(dense.dtype()), number);
}

/// The node's result, from a function of each row-major position.
template <class Element>
Tensor tabulate(const ReferenceCall& call, Element element) {
  Tensor result = call.new_result();
  const int64_t count = result.element_count();
  for (int64_t position = 0; position < count; ++position)
    set_element(result, position, element(position));
  return result;
}

/// The elements from a row-major position on, as `Wide`.
template <class Wide>
std::vector<Wide> elements_of(const Tensor& x, int64_t first, int64_t count) {
  std::vector<Wide> elements(count);
  for (int64_t i = 0; i < count; ++i)
    elements[i] =
        std::visit([](auto number) { return static_cast<Wide>(number); }, element_at(x, first + i));
  return elements;
}

/// `size` elements along `axis`, as a view.
Tensor slice(const Tensor& x, int64_t axis, int64_t start, int64_t size, int64_t step = 1);
Tensor broadcast(const Tensor& x, const Dims& shape);
Tensor reshape(const Tensor& x, const Dims& shape);

/// `matrices` with its leading axes broadcast to those of `like`.
inline Tensor spread_batch(const Tensor& matrices, Dims like) {
  like[like.size() - 2] = matrices.shape().end()[-2];
  like[like.size() - 1] = matrices.shape().end()[-1];
  return broadcast(matrices, like);
}

}  // namespace supple::reference

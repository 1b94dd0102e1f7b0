#include "formats/onnx/export/sizes.h"

#include <algorithm>

#include "base/fail.h"
#include "base/number.h"

namespace supple::onnx {

using sym::Kind;

void Sizes::bind_axes(const Name& tensor, const Shape& shape) {
  for (int64_t axis = 0; axis < std::ssize(shape); ++axis) {
    if (shape[axis].kind() == Kind::symbol && binding_of(shape[axis]) == nullptr)
      bindings_[shape[axis].node().name] = {tensor, axis};
  }
}

void Sizes::bind_value(const Name& scalar, Expr symbol) {
  bindings_[symbol.node().name] = {scalar};
}

const Sizes::Binding* Sizes::binding_of(Expr size) const {
  if (size.kind() != Kind::symbol) return nullptr;
  if (const auto found = bindings_.find(size.node().name); found != bindings_.end())
    return &found->second;
  return outer_ == nullptr ? nullptr : outer_->binding_of(size);
}

Name Sizes::add(std::string_view op, Names inputs, Fields fields) {
  return draft_.add(op, std::move(inputs), std::move(fields), 1)[0];
}

Name Sizes::constants(const Axes& values) {
  return draft_.catalogue().constant(
      Tensor::borrow(DType::i64, {std::ssize(values)}, values.data()).clone());
}

Name Sizes::vector(const Shape& sizes) {
  Names runs;
  for (auto next = sizes.begin(); next != sizes.end() || runs.empty();) {
    Axes fixed;
    for (; next != sizes.end() && next->is_constant(); ++next) fixed.push_back(next->constant());
    if (!fixed.empty() || sizes.empty()) {
      runs.push_back(constants(fixed));
      continue;
    }
    // Neighbouring axes of one input are read together.
    const Binding* first = binding_of(*next);
    const int64_t start = first == nullptr ? -1 : first->axis.value_or(-1);
    int64_t count = 1;
    for (; start >= 0 && next + count != sizes.end(); ++count) {
      const Binding* later = binding_of(next[count]);
      if (later == nullptr || later->tensor != first->tensor || later->axis != start + count) break;
    }
    runs.push_back(count == 1 ? one(*next)
                              : add("Shape", {first->tensor},
                                    integer("start", start) + integer("end", start + count)));
    next += count;
  }
  return runs.size() == 1 ? runs[0] : add("Concat", runs, integer("axis", 0));
}

Name Sizes::scalar(Expr size) {
  if (size.is_constant())
    return draft_.catalogue().constant(tensor_of(size.constant(), DType::i64));
  if (const Binding* bound = binding_of(size); bound != nullptr && !bound->axis)
    return bound->tensor;
  return add("Squeeze", {one(size), constants({0})});
}

Name Sizes::one(Expr size) {
  if (size.is_constant()) return constants({size.constant()});
  for (const Sizes* scope = this; scope != nullptr; scope = scope->outer_) {
    if (const auto found = scope->computed_.find(size); found != scope->computed_.end())
      return found->second;
  }
  return computed_[size] = compute(size);
}

Name Sizes::sum(const std::vector<sym::Term>& terms) {
  Name total;
  for (const bool adds : {true, false}) {
    for (const sym::Term& term : terms) {
      if ((term.coefficient > 0) != adds) continue;
      const int64_t factor = adds || total.empty() ? term.coefficient : -term.coefficient;
      Name product;
      for (const Expr atom : term.factors)
        product = product.empty() ? one(atom) : add("Mul", {product, one(atom)});
      if (product.empty()) {
        product = one(factor);
      } else if (factor != 1) {
        product = add("Mul", {product, one(factor)});
      }
      total = total.empty() ? product : add(adds ? "Add" : "Sub", {total, product});
    }
  }
  return total;
}

Name Sizes::compute(Expr size) {
  if (size.kind() == Kind::sum) return sum(size.node().terms);
  if (size.kind() == Kind::symbol) {
    const Binding* bound = binding_of(size);
    SUPPLE_ASSERT(bound != nullptr);
    if (!bound->axis) return add("Unsqueeze", {bound->tensor, constants({0})});
    return add("Shape", {bound->tensor},
               integer("start", *bound->axis) + integer("end", *bound->axis + 1));
  }
  const Shape& operands = size.node().operands;
  Names x;
  for (const Expr operand : operands) x.push_back(one(operand));
  // A divisor may be 0 in the way that a `select` does not take.
  const bool divides = size.kind() == Kind::floor_div || size.kind() == Kind::mod;
  if (divides && operands[1].range().low < 1) x[1] = add("Max", {x[1], one(1)});
  switch (size.kind()) {
    case Kind::floor_div:
      if (operands[0].range().low < 0) x[0] = add("Sub", {x[0], add("Mod", x)});  // Div truncates.
      return add("Div", x);
    case Kind::mod: return add("Mod", x);
    case Kind::min: return add("Min", x);
    case Kind::max: return add("Max", x);
    case Kind::select: return add("Where", {add("Greater", {x[0], one(0)}), x[1], x[2]});
    default: SUPPLE_ASSERT(size.kind() == Kind::broadcast);
  }
  for (const Name& other : std::span(x).subspan(1))
    x[0] = add("Where", {add("Equal", {x[0], one(1)}), other, x[0]});
  return x[0];
}

}  // namespace supple::onnx

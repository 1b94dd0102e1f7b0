#include "fusion/storage.h"

#include <algorithm>

#include "ir/constant.h"
#include "sym/context.h"

namespace supple {
namespace {

constexpr int64_t min_growing_row = 4;

/// Puts back together the digits that a reshape took apart: `c*(p//c) + p%c` is `p`.
Expr recombined(Expr offset) {
  for (const sym::Term& term :
       offset.is_constant() ? std::vector<sym::Term>() : offset.node().terms) {
    for (const Expr factor : term.factors) {
      if (factor.kind() != sym::Kind::mod || !has_variables(factor)) continue;
      const std::optional<Expr> scale = sym::coefficient(offset, factor);
      const Expr whole = factor.node().operands[0];
      const Expr base = factor.node().operands[1];
      const Expr change =
          scale ? *scale * (whole - base * sym::floor_div(whole, base) - factor) : 0;
      if ((offset + change).weight() < offset.weight()) return recombined(offset + change);
    }
  }
  return offset;
}

}  // namespace

bool may_grow(Value value) {
  if (value.op() != Op::cat) return false;
  const Value head = value.operand(0);
  const int64_t axis = value.attributes().axis;
  // Short rows are copied more quickly by a kernel, and no cache has them.
  const Expr row = element_count(std::span(value.shape()).subspan(axis + 1));
  return head.dtype() == value.dtype() && !head.shape()[axis].is_constant() &&
         row.range().high >= min_growing_row;
}

Storage::Storage(const Graph& graph, bool allows_growth) {
  const std::vector<int> uses = count_uses(graph);
  if (allows_growth) find_growths(graph, uses);
  store_outputs(graph);
  // Such an op writes in the order that its one reader wants: merging attention's heads is free.
  for (const Node& node : graph.nodes()) {
    if (node.op != Op::permute || !library::writes_any_order(node.operands[0].op())) continue;
    const Value heads = node.operands[0];
    const Axes& order = node.attributes.axes;
    if (uses[heads.node().position] == 1 && order.back() == heads.rank() - 1)
      store_in_order(heads, order, Boundary::library_result);
  }
  for (const Node& node : graph.nodes()) {
    if (is_given(node)) store(node, Boundary::given);
    if (has_trait(node.op, trait::library)) store(node, Boundary::library_result);
  }
}

void Storage::find_growths(const Graph& graph, std::span<const int> uses) {
  for (const Output& output : graph.outputs()) {
    const Value value = output.value;
    if (!may_grow(value)) continue;
    const Value head = value.operand(0);
    if (head.op() == Op::input && uses[head.node().position] == 1) {
      std::string name = strformat("room{}", capacities_.size());
      while (value.graph().sizes().has_symbol(name)) name += '_';
      capacities_[value] = value.graph().sizes().symbol(name);
    }
  }
}

std::optional<Expr> Storage::capacity(Value value) const {
  const auto found = capacities_.find(value);
  return found == capacities_.end() ? std::nullopt : std::optional(found->second);
}

void Storage::store_outputs(const Graph& graph) {
  const std::vector<Output>& outputs = graph.outputs();
  for (size_t position = 0; position < outputs.size(); ++position) {
    outputs_[outputs[position].value] = position;
  }
  for (size_t position = 0; position < outputs.size(); ++position) {
    // A reshape keeps the order of elements, so its operand can be written to the output directly.
    Value value = outputs[position].value;
    outputs_.erase(value);
    while (value.op() == Op::reshape && !is_given(value.operand(0)) &&
           !outputs_.contains(value.operand(0))) {
      value = value.operand(0);
    }
    outputs_[value] = position;
    store(value, Boundary::output);
  }
}

void Storage::store(Value value, Boundary reason) {
  store_in_order(value, first_axes(value.rank()), reason);
}

void Storage::store_in_order(Value value, const Axes& order, Boundary reason) {
  if (is_stored(value)) return;
  reasons_[value] = reason;
  Shape& strides = strides_[value] = Shape(order.size());
  Expr stride = 1;
  for (const int64_t axis : order | std::views::reverse) {
    strides[axis] = stride;
    const std::optional<Expr> room =
        axis == value.attributes().axis ? capacity(value) : std::nullopt;
    stride = stride * room.value_or(shortened(value.shape()[axis]));
  }
}

Expr Storage::offset(Value value, const Index& index) const {
  const Shape& strides = strides_.at(value);
  Expr sum = 0;
  for (size_t axis = 0; axis < index.size(); ++axis) sum = sum + index[axis] * strides[axis];
  return recombined(sum);
}

std::optional<size_t> Storage::output_holding(Value value) const {
  const auto found = outputs_.find(value);
  return found == outputs_.end() ? std::nullopt : std::optional(found->second);
}

library::StridedView Storage::view_that_suits(Value value, const Shape& shape, library::Reads reads,
                                              FunctionRef<bool(const Shape&)> suit,
                                              const Axes& order) {
  const Index variables = variables_for(value.graph().sizes(), shape);
  Index index = broadcast_index(variables, shape, value.shape());
  Value base = value;
  while (!is_stored(base) && library::viewed_by(base, reads) &&
         (base == value || !is_tangled(index))) {
    index = operand_index(base.node(), 0, index);
    base = base.operand(0);
  }
  Expr rest = is_stored(base) ? offset(base, index) : recombined(flatten(index, base.shape()));
  Shape strides;
  for (const Expr variable : variables) {
    strides.push_back(variable == 0 ? 0 : sym::coefficient(rest, variable).value_or(variable));
    rest = rest - strides.back() * variable;
  }
  const bool is_strided = !has_variables(rest) && std::ranges::none_of(strides, has_variables);
  SUPPLE_ASSERT(is_strided || base != value);
  if (!is_stored(value) && !(is_strided && suit(strides))) {
    store_in_order(
        value, order,
        has_trait(value.op(), trait::view) ? Boundary::library_layout : Boundary::library_operand);
    return view(value, shape);
  }
  store(base, Boundary::library_operand);
  return {base, rest, shape, std::move(strides)};
}

}  // namespace supple

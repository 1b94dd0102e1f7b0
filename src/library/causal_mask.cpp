#include "library/causal_mask.h"

#include <algorithm>

#include "ir/constant.h"
#include "ir/index_map.h"
#include "ir/promotion.h"
#include "sym/context.h"

namespace supple::library {
namespace {

/// Positions in a narrower dtype might wrap.
bool holds_positions(DType dtype) { return dtype == DType::i64 || dtype == DType::i32; }

/// The element of a constant that counts up by one, in row-major order.
std::optional<Expr> in_progression(const Tensor& numbers, const Shape& shape, const Index& index) {
  if (numbers.element_count() == 0) return std::nullopt;
  const auto first = std::get<int64_t>(element_at(numbers, 0));
  if (first != static_cast<std::int32_t>(first)) return std::nullopt;
  for (int64_t i = 1; i < numbers.element_count(); ++i) {
    if (std::get<int64_t>(element_at(numbers, i)) != first + i) return std::nullopt;
  }
  return flatten(index, shape) + first;
}

/// An element as a formula of its index, if it is a sum of positions and sizes.
std::optional<Expr> formula_of(Value value, const Index& index, int& visits_left) {
  const Node& node = value.node();
  if (!holds_positions(value.dtype()) || --visits_left < 0) return std::nullopt;
  if (node.op == Op::iota) return index[0];
  if (node.op == Op::size) return node.attributes.size;
  if (const Tensor* numbers = constant_of(value))
    return in_progression(*numbers, value.shape(), index);
  const auto operand = [&](size_t i) {
    return formula_of(node.operands[i], operand_index(node, i, index), visits_left);
  };
  if (has_trait(node.op, trait::view) || node.op == Op::cast) return operand(0);
  if (node.op != Op::add && node.op != Op::sub) return std::nullopt;
  const std::optional<Expr> a = operand(0);
  const std::optional<Expr> b = operand(1);
  if (!a || !b) return std::nullopt;
  return node.op == Op::add ? *a + *b : *a - *b;
}

/// For a constant that is one matrix.
std::optional<Expr> lead_of_triangle(const Tensor& mask, int64_t keys) {
  const auto is_kept = [&](int64_t i) { return std::get<int64_t>(element_at(mask, i)) != 0; };
  int64_t lead = -1;
  while (lead + 1 < keys && is_kept(lead + 1)) ++lead;
  for (int64_t i = 0; i < mask.element_count(); ++i) {
    if (is_kept(i) != (i % keys <= i / keys + lead)) return std::nullopt;
  }
  return lead;
}

}  // namespace

std::optional<Expr> causal_lead(Value mask, Expr queries, Expr keys) {
  const Shape sides = {queries, keys};
  if (mask.rank() < 2 || !std::ranges::equal(std::span(mask.shape()).last(2), sides) ||
      std::ranges::any_of(sides, [](Expr side) { return side.range().high <= 1; }))
    return std::nullopt;
  Index index;
  for (const Expr size : mask.shape())
    index.push_back(size == 1 ? 0 : mask.graph().sizes().index(std::ssize(index), size));
  const Expr query = index.end()[-2];
  const Expr key = index.back();
  for (; has_trait(mask.op(), trait::view); mask = mask.operand(0))
    index = operand_index(mask.node(), 0, index);

  if (const Tensor* elements = constant_of(mask)) {
    const bool is_one_matrix = keys.is_constant() && queries * keys == elements->element_count() &&
                               flatten(index, mask.shape()) == query * keys + key;
    return is_one_matrix ? lead_of_triangle(*elements, keys.constant()) : std::nullopt;
  }
  const Node& node = mask.node();
  if ((node.op != Op::le && node.op != Op::lt) || !holds_positions(operand_dtype(node, 0)))
    return std::nullopt;
  int visits_left = 100;  // This bounds the time that one mask takes.
  const auto low = formula_of(node.operands[0], operand_index(node, 0, index), visits_left);
  const auto high = formula_of(node.operands[1], operand_index(node, 1, index), visits_left);
  if (!low || !high) return std::nullopt;
  const Expr lead = *high - *low - (node.op == Op::lt ? 1 : 0) - query + key;
  bool is_uniform = true;
  sym::for_each_atom(
      lead, [&](Expr atom) { is_uniform = is_uniform && atom.kind() != sym::Kind::index; });
  return is_uniform ? std::optional(lead) : std::nullopt;
}

}  // namespace supple::library

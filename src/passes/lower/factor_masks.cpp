#include "passes/lower/factor_masks.h"

#include <algorithm>
#include <map>
#include <unordered_map>

#include "ir/rewrite.h"
#include "ops/math.h"
#include "passes/lower/mask_dependence.h"
#include "passes/pattern.h"

namespace supple {
namespace {

using namespace ops;

constexpr size_t max_terms = 8;
/// Bounds the time that one mask takes.
constexpr size_t max_copies = 2000;
/// An added mask hides a key with a number this low.
constexpr double highest_fill = -1e4;

/// Fusion stores a value that two kernels read, so each use of a mask gets nodes of its own.
Value private_copy(Value value, std::unordered_map<Value, Value>& copies) {
  const Op op = value.op();
  if (!has_trait(op, trait::view) && !has_trait(op, trait::elementwise) && op != Op::gather)
    return value;
  if (const auto known = copies.find(value); known != copies.end()) return known->second;
  // What has fewer than two long axes is small enough to share, and may be a model's whole result.
  if (std::ranges::count_if(value.shape(), [](Expr size) { return size != 1; }) < 2 ||
      copies.size() > max_copies)
    return value;
  Values operands = value.node().operands;
  for (Value& operand : std::span(operands).subspan(op == Op::gather ? 1 : 0))
    operand = private_copy(operand, copies);
  return copies[value] = apply(op, std::move(operands), value.attributes());
}

/// The elements at 0 along an axis. If there are none, it gives zeros, which nothing reads.
Value first_along(Value mask, int64_t axis) {
  std::unordered_map<Value, Value> copies;
  const Expr count = sym::min(size_along(mask, axis), 1);
  const Value some = slice(private_copy(mask, copies), axis, 0, count);
  return count == 1 ? some : apply(Op::pad, {some, full(mask, {}, 0)}, {.axis = axis, .size = 1});
}

/// The same elements as a view of the first column, from the bottom up, and then the first row.
Value by_diagonals(Value mask) {
  const Expr queries = size_along(mask, -2);
  const Expr keys = size_along(mask, -1);
  const auto placed = [&](Value line, Expr start) {
    return apply(Op::pad, {line, full(mask, {}, 0)},
                 {.axis = -1, .start = start, .size = queries + keys});
  };
  const Value column = placed(flip(select(first_along(mask, -1), -1, 0), -1), 0);
  const Value row = placed(select(first_along(mask, -2), -2, 0), sym::max(queries - 1, 0));
  const Value diagonals =
      where(lt(positions(row, row.rank() - 1), size(mask.graph(), queries)), column, row);
  return flip(
      apply(Op::restride, {diagonals}, {.axis = -1, .shape = {queries, keys}, .strides = {1, 1}}),
      -2);
}

/// What a pair of masks joins. Each term has its mask's shape.
struct Terms {
  Values biases;
  Values keeps;
  std::optional<double> added_fill;  ///< Of the keeps that were found inside the bias.
};

/// Appends the terms of `value`, having put each through `outer`.
void add_terms(Value value, FunctionRef<Value(Value)> outer, bool may_find_keeps, Terms& terms) {
  const bool is_keep = value.dtype() == DType::boolean;
  const auto spread = [&](Value term) { return outer(broadcast(term, value.shape())); };
  const bool has_room = terms.biases.size() + terms.keeps.size() < max_terms;
  const auto is_alike = [&](Value operand) { return operand.dtype() == value.dtype(); };
  if (has_trait(value.op(), trait::view) || is_widening(value)) {
    const auto viewed = [&](Value term) {
      if (is_widening(value)) return outer(widen(term));
      return outer(apply(value.op(), {term}, value.attributes()));
    };
    return add_terms(value.operand(0), viewed, may_find_keeps, terms);
  }
  if (has_room && value.op() == (is_keep ? Op::bit_and : Op::add) && !is_half(value.dtype()) &&
      std::ranges::all_of(value.node().operands, is_alike)) {
    for (const Value operand : value.node().operands)
      add_terms(operand, spread, may_find_keeps, terms);
    return;
  }
  if (may_find_keeps && !is_keep && value.op() == Op::where &&
      value.operand(0).dtype() == DType::boolean && real_constant(value.operand(1)) == 0) {
    const double fill =
        as_real(convert(real_constant(value.operand(2)).value_or(0), value.dtype()));
    if (fill <= highest_fill && !terms.added_fill) {
      terms.added_fill = fill;
      return add_terms(value.operand(0), spread, false, terms);
    }
  }
  (is_keep ? terms.keeps : terms.biases).push_back(outer(value));
}

/// The terms that follow from distances, joined, and those that follow from keys. Nothing if a term
/// does neither.
std::optional<std::pair<Value, Value>> factored(const Values& terms, Op joiner) {
  Value by_distance;
  Value by_key;
  for (const Value term : terms) {
    const bool is_square =
        term.rank() > 1 && size_along(term, -2) != 1 && size_along(term, -1) != 1;
    const Dependence found = is_square ? dependence_of(term) : Dependence{true, std::nullopt};
    const bool is_row = !found.reads_query || term.rank() < 2 || size_along(term, -2) == 1;
    if (!is_row && found.drift != 0) return std::nullopt;
    const Value small = is_row && is_square ? first_along(term, -2) : term;
    Value& group = is_row ? by_key : by_distance;
    group = group ? apply(joiner, {group, small}) : small;
  }
  return std::pair(by_distance ? by_diagonals(by_distance) : Value(), by_key);
}

/// A bias, a keep, and then the second of each.
struct Factors {
  Values masks;
  std::optional<double> added_fill;
};

Factors factor(Value bias, Value keep, bool may_find_keeps) {
  Terms terms;
  for (const Value mask : {bias, keep}) {
    if (mask) add_terms(mask, std::identity(), may_find_keeps, terms);
  }
  const auto biases = factored(terms.biases, Op::add);
  const auto keeps = factored(terms.keeps, Op::bit_and);
  // One added mask is the quickest kind, so keeps are taken from it only if they have to be.
  if (!biases && !keep && !may_find_keeps) return factor(bias, keep, true);
  if (may_find_keeps && !(biases && keeps)) return {{bias, keep}};
  const auto in_order = [](const auto& found, Value given) {
    if (!found) return std::pair(given, Value());
    return found->first ? *found : std::pair(found->second, Value());
  };
  const auto [first_bias, second_bias] = in_order(biases, bias);
  const auto [first_keep, second_keep] = in_order(keeps, keep);
  return {{first_bias, first_keep, second_bias, second_keep}, terms.added_fill};
}

}  // namespace

Graph factor_masks(const Graph& graph) {
  // A model's layers share their masks.
  std::map<std::pair<const Node*, const Node*>, Factors> known;
  return rewrite_values(graph, [&](Value value) -> Value {
    const std::optional<size_t> first = first_mask(value.op());
    if (!first || value.operand(*first + 2) || value.operand(*first + 3)) return {};
    const Value bias = value.operand(*first);
    const Value keep = value.operand(*first + 1);
    const auto is_large = [](Value mask) {
      return mask && mask.rank() > 1 && size_along(mask, -2) != 1 && size_along(mask, -1) != 1;
    };
    const auto is_whole_node = [](Value mask) { return !mask || mask.node().types.size() == 1; };
    if ((!is_large(bias) && !is_large(keep)) || !is_whole_node(bias) || !is_whole_node(keep))
      return {};
    const auto key = std::pair(bias ? &bias.node() : nullptr, keep ? &keep.node() : nullptr);
    if (!known.contains(key)) known[key] = factor(bias, keep, false);
    const auto& [masks, added_fill] = known[key];
    Values operands = value.node().operands;
    std::ranges::copy(masks, &operands[*first]);
    Attributes at = value.attributes();
    at.fill = added_fill.value_or(at.fill);
    at.adds_fill = at.adds_fill || added_fill;
    return value.graph().add(value.op(), std::move(operands), at);
  });
}

}  // namespace supple

#include "passes/lower/mask_dependence.h"

#include <algorithm>

#include "ir/index_map.h"
#include "ir/promotion.h"
#include "sym/context.h"

namespace supple {
namespace {

/// Bounds the time that one mask takes.
constexpr int max_visits = 2000;

class DependenceFinder {
 public:
  explicit DependenceFinder(Value mask) {
    Index index;
    for (const Expr size : mask.shape())
      index.push_back(size == 1 ? 0 : mask.graph().sizes().index(std::ssize(index), size));
    query_ = index.end()[-2];
    key_ = index.back();
    result = of(mask, index);
  }

  Dependence result;

 private:
  Dependence of(Value value, const Index& index) {
    const Dependence opaque = of_memory(index);
    if (opaque.drift == 0 || --visits_left_ < 0) return opaque;
    const Node& node = value.node();
    if (node.op == Op::iota) {
      const Expr step =
          sym::substitute(sym::substitute(index[0], query_, query_ + 1), key_, key_ + 1) - index[0];
      return {opaque.reads_query,
              step.is_constant() ? std::optional(step.constant()) : std::nullopt, true};
    }
    if (has_trait(node.op, trait::view)) return of(node.operands[0], operand_index(node, 0, index));
    std::vector<Dependence> parts;
    if (has_trait(node.op, trait::elementwise)) {
      for (size_t i = 0; i < node.operands.size(); ++i)
        parts.push_back(of(node.operands[i], operand_index(node, i, index)));
    } else if (node.op == Op::gather) {
      const auto first = index.begin() + node.attributes.axis;
      const auto last =
          first + (value.rank() - node.operands[0].rank() + std::ssize(node.operands) - 1);
      parts.push_back(of_memory(joined({{index.begin(), first}, {last, index.end()}})));
      const auto sizes = value.shape().begin() + node.attributes.axis;
      for (const Value picks : std::span(node.operands).subspan(1))
        parts.push_back(of(
            picks, broadcast_index({first, last}, {sizes, sizes + (last - first)}, picks.shape())));
    } else {
      return opaque;
    }
    return {std::ranges::any_of(parts, &Dependence::reads_query), drift_of(node, parts)};
  }

  [[nodiscard]] Dependence of_memory(const Index& index) const {
    const auto reads = [&](Expr variable) {
      return std::ranges::any_of(index, [&](Expr place) { return sym::contains(place, variable); });
    };
    return {reads(query_), reads(query_) || reads(key_) ? std::nullopt : std::optional<int64_t>(0)};
  }

  static std::optional<int64_t> drift_of(const Node& node, const std::vector<Dependence>& parts) {
    if (!std::ranges::all_of(parts, [](const Dependence& part) { return part.drift.has_value(); }))
      return std::nullopt;
    if (std::ranges::all_of(parts, [](const Dependence& part) { return part.drift == 0; }))
      return 0;
    if (node.op == Op::gather || size_of(operand_dtype(node, 0)) < 4) return std::nullopt;
    const int64_t a = parts[0].drift.value();
    const int64_t b = parts.back().drift.value();
    // Floats round, unless each is a position or a difference of positions.
    const bool is_exact = is_integer(operand_dtype(node, 0)) || (a != 0 && b != 0);
    switch (node.op) {
      case Op::cast: {
        const bool keeps_value = is_float(node.types[0].dtype)
                                     ? parts[0].is_position
                                     : is_integer(node.operands[0].dtype());
        return keeps_value ? std::optional(a) : std::nullopt;
      }
      case Op::neg: return -a;
      case Op::add: return is_exact ? std::optional(a + b) : std::nullopt;
      case Op::sub: return is_exact ? std::optional(a - b) : std::nullopt;
      default:
        return info(node.op).type_rule == TypeRule::predicate && parts.size() == 2 && a == b
                   ? std::optional<int64_t>(0)
                   : std::nullopt;
    }
  }

  Expr query_;
  Expr key_;
  int visits_left_ = max_visits;
};

}  // namespace

Dependence dependence_of(Value mask) { return DependenceFinder(mask).result; }

}  // namespace supple

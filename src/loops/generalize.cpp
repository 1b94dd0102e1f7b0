#include "loops/generalize.h"

#include <algorithm>
#include <unordered_map>

#include "fusion/variables.h"
#include "sym/context.h"

namespace supple {
namespace {

class Generalizer {
 public:
  Generalizer(Kernel& kernel, sym::Context& sizes, int lanes) : kernel_(kernel), sizes_(sizes) {
    for_each([&](Statement& statement) {
      if (statement.kind == Statement::Kind::loop && statement.vectorized)
        lane_variables_.push_back(statement.variable);
    });
    kernel.sizes.clear();
    for (Expr& variable : kernel.row_variables) {
      variable = passed(variable);
      if (&variable != kernel.row_variables.data()) take_as_arguments(sym::extent_of(variable));
    }
    for_each([&](Statement& statement) {
      const bool is_offset = statement.is_access() || statement.kind == Statement::Kind::prefetch;
      statement.expr = is_offset ? offset(statement.expr) : passed(statement.expr);
      statement.variable = passed(statement.variable);
      statement.lane_multiple = statement.lane_multiple % lanes == 0 ? lanes : 1;
      take_as_arguments(statement.expr);
      if (statement.lane_stride)
        take_as_arguments(*(statement.lane_stride = passed(*statement.lane_stride)));
      if (statement.kind == Statement::Kind::loop && !statement.over_columns)
        take_as_arguments(sym::extent_of(statement.variable));
    });
  }

 private:
  void for_each(const auto& visit) {
    for_each_statement(kernel_.prologue, visit);
    for_each_statement(kernel_.body, visit);
  }

  /// A call refuses a size that overflows. That could be the stride of a slice whose step is huge,
  /// though it is only ever multiplied by 0.
  Expr argument(Expr expr) {
    const auto is_huge = [](const sym::Term& term) {
      return term.coefficient > INT32_MAX || term.coefficient < INT32_MIN;
    };
    const bool may_overflow =
        !expr.is_constant() && std::ranges::any_of(expr.node().terms, is_huge);
    return may_overflow ? expr : sizes_.abbreviation(expr);
  }

  /// `expr` with a symbol for each formula in it that depends on no variable.
  Expr passed(Expr expr) {
    if (expr.is_constant()) return expr;
    if (const auto known = passed_.find(expr); known != passed_.end()) return known->second;
    Expr result;
    if (expr.kind() == sym::Kind::index) {
      result = sizes_.index(expr.node().number, passed(sym::extent_of(expr)));
    } else if (!has_variables(expr)) {
      result = argument(expr);
    } else if (expr.kind() == sym::Kind::sum) {
      result = sum(expr, false);
    } else {
      result = sym::map_parts(expr, [&](Expr part) { return passed(part); });
    }
    return passed_[expr] = result;
  }

  Expr offset(Expr expr) { return expr.kind() == sym::Kind::sum ? sum(expr, true) : passed(expr); }

  Expr sum(Expr expr, bool passes_strides) {
    Shape terms;
    for (const auto& [scale, factors] : gather_terms(expr)) {
      const bool is_stride = passes_strides && scale != 1 && !factors.empty() &&
                             std::ranges::none_of(factors, [&](Expr x) { return is_on_lanes(x); });
      Expr& term = terms.emplace_back(is_stride ? argument(scale) : passed(scale));
      for (const Expr factor : factors) term = term * passed(factor);
    }
    return sym::total(terms);
  }

  [[nodiscard]] bool is_on_lanes(Expr expr) const {
    return std::ranges::any_of(lane_variables_,
                               [&](Expr variable) { return sym::contains(expr, variable); });
  }

  void take_as_arguments(Expr expr) {
    for (const Expr symbol : sym::symbols_in(expr)) {
      if (std::ranges::count(kernel_.sizes, symbol) == 0) kernel_.sizes.push_back(symbol);
    }
  }

  Kernel& kernel_;
  sym::Context& sizes_;
  Shape lane_variables_;
  std::unordered_map<Expr, Expr> passed_;
};

}  // namespace

void generalize(Kernel& kernel, sym::Context& sizes, int lanes) {
  const Generalizer generalizer(kernel, sizes, lanes);
}

}  // namespace supple

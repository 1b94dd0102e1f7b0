#include "fusion/reshape_loops.h"

#include <algorithm>

#include "sym/context.h"

namespace supple {
namespace {

/// A last loop shorter than this wastes more in idle lanes than a division costs.
constexpr int64_t min_split_columns = 8;

constexpr int64_t max_scattered_columns = 4;

/// A proper factor of the variable's extent by which some offset divides it.
std::optional<Expr> find_divisor(const Dataflow& flow, Expr variable, bool is_last) {
  std::optional<Expr> found;
  for (const Statement& statement : flow.statements) {
    sym::for_each_atom(statement.expr, [&](Expr atom) {
      if (found || (atom.kind() != sym::Kind::floor_div && atom.kind() != sym::Kind::mod)) return;
      const Expr divisor = atom.node().operands[1];
      if (atom.node().operands[0] != variable) return;
      if (is_last && divisor.range().high < min_split_columns) return;
      if (sym::exact_quotient(sym::extent_of(variable), divisor).value_or(1) != 1) found = divisor;
    });
  }
  return found;
}

void split(Dataflow& flow, std::vector<Expr>& variables) {
  for (size_t position = 0; position < variables.size() && variables.size() < max_rank;) {
    const Expr variable = variables[position];
    const std::optional<Expr> divisor =
        find_divisor(flow, variable, position + 1 == variables.size());
    if (!divisor) {
      ++position;
      continue;
    }
    const Expr high = flow.new_variable(sym::floor_div(sym::extent_of(variable), *divisor));
    const Expr low = flow.new_variable(*divisor);
    flow.substitute(variable, high * *divisor + low);
    variables[position] = low;
    variables.insert(variables.begin() + static_cast<std::ptrdiff_t>(position), high);
  }
}

bool walk_as_one(const Dataflow& flow, Expr high, Expr low) {
  return std::ranges::all_of(flow.statements, [&](const Statement& statement) {
    const std::optional<Expr> high_stride = sym::coefficient(statement.expr, high);
    const std::optional<Expr> low_stride = sym::coefficient(statement.expr, low);
    return high_stride && low_stride && *high_stride == *low_stride * sym::extent_of(low);
  });
}

void merge(Dataflow& flow, std::vector<Expr>& variables, int64_t kept) {
  for (int64_t position = std::ssize(variables) - kept - 1; position > 0; --position) {
    const Expr high = variables[position - 1];
    const Expr low = variables[position];
    if (!walk_as_one(flow, high, low)) continue;
    variables[position - 1] = flow.new_variable(sym::extent_of(high) * sym::extent_of(low));
    flow.substitute(high, 0);
    flow.substitute(low, variables[position - 1]);
    variables.erase(variables.begin() + position);
  }
}

}  // namespace

void tile_transposes(Dataflow& flow) {
  if (!flow.inner.empty() || flow.outer.size() < 2) return;
  for (const Statement& statement : flow.statements) {
    const std::optional<Expr> step = sym::coefficient(statement.expr, flow.outer.back());
    if (statement.kind != Statement::Kind::load || !step || step->range().high <= 1) continue;
    const auto along = std::ranges::find_if(flow.outer, [&](Expr variable) {
      return sym::coefficient(statement.expr, variable) == Expr(1);
    });
    if (along == flow.outer.end()) continue;
    // A few channels would leave most lanes idle, so the vectors follow the loads instead.
    if (sym::extent_of(flow.outer.back()).range().high <= max_scattered_columns) {
      std::rotate(along, along + 1, flow.outer.end());
      return;
    }
    std::rotate(along, along + 1, flow.outer.end() - 1);
    flow.is_tiled = true;
    return;
  }
}

void split_variables(Dataflow& flow) {
  split(flow, flow.outer);
  split(flow, flow.inner);
}

void merge_variables(Dataflow& flow, bool keep_columns) {
  merge(flow, flow.outer, keep_columns ? 1 : 0);
  merge(flow, flow.inner, 0);
}

}  // namespace supple

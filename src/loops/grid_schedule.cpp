#include "loops/grid_schedule.h"

#include <algorithm>
#include <set>

#include "sym/context.h"

namespace supple {
namespace {

using Kind = Statement::Kind;
using Mapping = Grid::Mapping;

/// Half of what 32 bits hold, which leaves room to count threads past the end.
constexpr int64_t narrow_limit = int64_t{1} << 30;
constexpr int kept_elements = 16;
/// With more kept values than this, registers would spill.
constexpr int64_t max_kept_values = 4;

/// Finds bounds on all the numbers that come up while some offsets are worked out.
class Magnitudes {
 public:
  void add(Expr expr) { peaks_.insert(bound(expr)); }

  /// Positive if all of them fit in 32 bits.
  [[nodiscard]] Expr room() const {
    if (has_huge_constant_) return 0;
    Expr highest = 0;
    for (const Expr peak : peaks_) highest = sym::max(highest, peak);
    return narrow_limit - highest;
  }

 private:
  Expr bound(Expr expr) {
    if (!has_variables(expr)) {
      const sym::Range range = expr.range();
      if (range.low >= narrow_limit || range.high <= -narrow_limit) {
        has_huge_constant_ = true;
        return 0;
      }
      return range.low >= 0 ? expr : sym::max(expr, -expr);
    }
    Expr total = 0;
    if (expr.kind() == sym::Kind::sum) {
      for (const auto& [scale, factors] : gather_terms(expr)) {
        Expr product = bound(scale);
        for (const Expr factor : factors) product = product * bound(factor);
        total = total + product;
      }
      return total;
    }
    Shape parts;
    for (const Expr operand : expr.node().operands) parts.push_back(bound(operand));
    if (expr.kind() == sym::Kind::index) return parts[0];
    peaks_.insert(parts.begin(), parts.end());
    if (expr.kind() == sym::Kind::mod) return parts[1];
    if (expr.kind() == sym::Kind::floor_div) {
      const Expr divisor = expr.node().operands[1];
      return has_variables(divisor) ? parts[0] : sym::floor_div(parts[0], sym::max(divisor, 1)) + 1;
    }
    for (const Expr part : parts) total = sym::max(total, part);
    return total;
  }

  std::set<Expr> peaks_;
  bool has_huge_constant_ = false;
};

Expr narrow_room(const Dataflow& flow) {
  Magnitudes magnitudes;
  for (const Statement& statement : flow.statements) {
    if (statement.is_access() || statement.kind == Kind::check_index)
      magnitudes.add(statement.expr);
  }
  magnitudes.add(volume(flow.outer));
  magnitudes.add(volume(flow.inner));
  return magnitudes.room();
}

/// As many elements as fill 128 bits of the narrowest floats that it walks along `variable`.
int pack_for(const Dataflow& flow, Expr variable) {
  int pack = 4;
  for (const Statement& statement : flow.statements) {
    if (statement.is_access() && is_half(statement.dtype) &&
        sym::coefficient(statement.expr, variable) == Expr(1))
      pack = 8;
  }
  while (pack > 1 && pack > sym::extent_of(variable).range().high) pack /= 2;
  return pack;
}

/// The packs in all the values of some variables, when the last one is cut into packs.
Expr packs_in(std::span<const Expr> variables, int pack) {
  if (variables.empty()) return 1;
  const Expr packs = volume(variables.first(variables.size() - 1)) *
                     sym::ceil_div(sym::extent_of(variables.back()), pack);
  return in_first_row(packs);
}

void list_arguments(Kernel& kernel) {
  kernel.sizes.clear();
  const auto note = [&](Expr expr) {
    for_each_argument(expr, [&](Expr argument) {
      if (std::ranges::count(kernel.sizes, argument) == 0) kernel.sizes.push_back(argument);
    });
  };
  note(kernel.rows);
  for (const Expr variable : kernel.row_variables) note(sym::extent_of(variable));
  for_each_statement(kernel.body, [&](const Statement& statement) {
    if (statement.buffer == scratch_buffer) return;
    note(statement.expr);
    if (statement.lane_stride) note(*statement.lane_stride);
    if (statement.kind == Kind::loop) note(sym::extent_of(statement.variable));
  });
}

Kernel pointwise_kernel(const Dataflow& flow) {
  Kernel kernel = schedule(flow, Lanes::across_rows, Keep::nothing);
  const std::span<const Expr> outer = flow.outer;
  if (flow.is_tiled) {
    kernel.grid = {Mapping::tiles};
    kernel.rows = packs_in(outer.first(outer.size() - 1), Grid::tile_side) *
                  packs_in(outer.last(1), Grid::tile_side);
  } else {
    kernel.grid = {Mapping::elements, outer.empty() ? 1 : pack_for(flow, outer.back())};
    kernel.rows = packs_in(outer, kernel.grid->pack);
  }
  return kernel;
}

Kernel reduction_kernel(const Dataflow& flow, Lanes lanes, Keep keep) {
  Kernel kernel = schedule(flow, Lanes::along_rows, keep);
  kernel.grid = lanes == Lanes::along_rows ? Grid{Mapping::rows, pack_for(flow, flow.inner.back())}
                                           : Grid{Mapping::columns};
  kernel.columns = packs_in(flow.inner, kernel.grid->pack);
  return kernel;
}

int64_t count_kept_values(const Kernel& kernel) {
  int64_t count = 0;
  for_each_statement(kernel.body, [&](const Statement& statement) {
    count += statement.kind == Kind::store && statement.buffer == scratch_buffer ? 1 : 0;
  });
  return count;
}

}  // namespace

std::vector<GridKernel> schedule_grid(const Dataflow& flow, Lanes lanes) {
  const bool reduces = !flow.inner.empty();
  Kernel general = reduces ? reduction_kernel(flow, lanes, Keep::nothing) : pointwise_kernel(flow);
  Kernel narrow = general;
  Expr room = reduces ? 0 : narrow_room(flow);
  if (general.grid->mapping == Mapping::rows) {
    // A single pass waits on memory whatever its offsets cost, so it has just the one kernel.
    narrow = reduction_kernel(flow, lanes, Keep::rows);
    const int packs = narrow.grid->kept_packs = kept_elements / narrow.grid->pack;
    if (const int64_t kept = count_kept_values(narrow); kept > 0 && kept <= max_kept_values)
      room = sym::min(narrow_room(flow), packs * Grid::max_block + 1 - narrow.columns);
  }
  narrow.is_wide = false;
  std::vector<GridKernel> kernels = {{std::move(narrow), sym::select(room, flow.extent, 0)},
                                     {std::move(general), sym::select(room, 0, flow.extent)}};
  std::erase_if(kernels, [](const GridKernel& choice) { return choice.extent == 0; });
  for (GridKernel& choice : kernels) list_arguments(choice.kernel);
  return kernels;
}

std::vector<const Statement*> nest_of(const Statement& loop) {
  std::vector<const Statement*> loops = {&loop};
  while (!loops.back()->vectorized) loops.push_back(&loops.back()->body.at(0));
  return loops;
}

void for_each_argument(Expr expr, FunctionRef<void(Expr)> visit) {
  if (expr.is_constant() || expr.kind() == sym::Kind::index) return;
  if (!has_variables(expr)) return visit(expr);
  for (const Expr operand : expr.node().operands) for_each_argument(operand, visit);
  if (expr.kind() != sym::Kind::sum) return;
  for (const auto& [scale, factors] : gather_terms(expr)) {
    for_each_argument(scale, visit);
    for (const Expr factor : factors) for_each_argument(factor, visit);
  }
}

}  // namespace supple

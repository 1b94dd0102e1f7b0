#include "loops/alternatives.h"

#include <algorithm>

#include "sym/context.h"

namespace supple {
namespace {

using Kind = Statement::Kind;

constexpr int64_t max_short_row = 6;
/// With fewer rows than this, the lanes would be as empty across them.
constexpr int64_t min_short_rows = 16;

struct Cuts {
  /// The terms in one block: along a row, and down columns, where each term is a stream to
  /// prefetch.
  int64_t row_block;
  int64_t column_block;
  /// With as many rows as this, threads have enough to share already.
  int64_t max_long_rows;
};
constexpr Cuts cpu_cuts = {16384, 32, 64};
constexpr Cuts gpu_cuts = {8192, 64, 256};
constexpr int64_t partial_width = 8;

/// Whether only reductions use the inner variable, and none of them needs another.
bool is_one_pass(const Dataflow& flow) {
  std::vector<bool> follows_reduction;
  for (const Statement& statement : flow.statements) {
    const bool follows =
        std::ranges::any_of(statement.operands, [&](Register r) { return follows_reduction[r]; });
    const bool reduces = statement.kind == Kind::reduce;
    if ((reduces && follows) ||
        (statement.kind == Kind::store && sym::contains(statement.expr, flow.inner[0])))
      return false;
    follows_reduction.push_back(follows || reduces);
  }
  return true;
}

/// The flow that reduces each block of `length` terms, and the one that reduces their results.
std::array<Alternative, 2> halves(const Dataflow& flow, Lanes lanes, int64_t length) {
  const Expr term = flow.inner[0];
  const Expr blocks = sym::ceil_div(sym::extent_of(term), length);
  Dataflow first = flow;
  const Expr block = first.new_variable(blocks);
  // Under a name, so that no time goes on proofs about its formula.
  const Expr all = sym::extent_of(term);
  const Expr terms = all.is_constant() ? all : flow.sizes->abbreviation(all);
  first.inner = {first.new_variable(sym::min(terms - block * length, length))};
  first.substitute(term, block * length + first.inner[0]);
  first.outer.insert(first.outer.begin(), block);
  Dataflow second = flow;
  second.inner = {block};
  second.statements.clear();

  const Expr place = position_of(first.outer);
  Expr bytes = 0;
  std::vector<Register> renamed;
  for (Statement statement : flow.statements) {
    if (statement.kind == Kind::store)
      first.statements[statement.result] = {.result = statement.result};
    if (statement.kind == Kind::reduce) {
      const Expr offset = sym::floor_div(bytes, size_of(statement.dtype)) + place;
      bytes = bytes + volume(first.outer) * partial_width;
      first.statements.push_back({.kind = Kind::store,
                                  .result = static_cast<Register>(first.statements.size()),
                                  .dtype = statement.dtype,
                                  .operands = {statement.result},
                                  .expr = offset,
                                  .buffer = first.buffer_of({})});
      second.statements.push_back({.kind = Kind::load,
                                   .result = static_cast<Register>(second.statements.size()),
                                   .dtype = statement.dtype,
                                   .expr = offset,
                                   .buffer = second.buffer_of({})});
    }
    renamed.push_back(static_cast<Register>(second.statements.size()));
    statement.rename(renamed);
    if (statement.kind == Kind::reduce) statement.operands = {statement.result - 1};
    second.statements.push_back(std::move(statement));
  }
  first.prune();
  second.prune();
  const Lanes second_lanes = preferred_lanes(second);
  return {Alternative{std::move(first), lanes, true, bytes},
          {std::move(second), second_lanes, true, bytes}};
}

}  // namespace

std::vector<Alternative> alternatives_for(const Dataflow& flow, Target target) {
  const auto [row_block, column_block, max_long_rows] = target.is_gpu() ? gpu_cuts : cpu_cuts;
  const Lanes lanes = preferred_lanes(flow);
  std::vector<Alternative> alternatives;
  Expr rest = flow.extent;
  // `condition` is positive in the calls that it serves.
  const auto offer = [&](Expr condition, FunctionRef<void()> add) {
    const Expr extent = sym::select(condition, rest, 0);
    if (extent == 0) return;
    const size_t first = alternatives.size();
    add();
    for (Alternative& alternative : std::span(alternatives).subspan(first)) {
      alternative.flow.extent = extent;
      alternative.partial_bytes = sym::select(condition, alternative.partial_bytes, 0);
    }
    rest = sym::select(condition, 0, rest);
  };
  const bool is_along = lanes == Lanes::along_rows;
  if (is_along && !flow.outer.empty() && !target.is_gpu()) {
    offer(sym::min(max_short_row + 1 - volume(flow.inner),
                   sym::extent_of(flow.outer.back()) - min_short_rows + 1),
          [&] { alternatives.push_back({flow, Lanes::across_rows}); });
  }
  if (flow.inner.size() == 1 && is_one_pass(flow)) {
    const int64_t length = is_along ? row_block : column_block;
    const Expr is_long = volume(flow.inner) - (is_along ? 2 : 8) * length;
    offer(is_along ? sym::min(is_long, max_long_rows - volume(flow.outer)) : is_long, [&] {
      std::ranges::move(halves(flow, lanes, length), std::back_inserter(alternatives));
    });
  }
  offer(1, [&] { alternatives.push_back({flow, lanes}); });
  return alternatives;
}

}  // namespace supple

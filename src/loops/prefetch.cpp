#include "loops/prefetch.h"

#include <algorithm>
#include <map>

#include "sym/context.h"

namespace supple {
namespace {

using Kind = Statement::Kind;

/// A smaller table stays in the cache.
constexpr int64_t min_prefetched_bytes = 1 << 20;
constexpr int64_t indices_ahead = 16;
constexpr int64_t rows_ahead = 4;
constexpr int64_t bytes_ahead = 256;
/// In elements. The hardware follows a walk whose steps are shorter.
constexpr int64_t min_far_stride = 256;

Expr elements_in(const Dataflow& flow, const Statement& access) {
  const Value buffer = access.buffer == scratch_buffer ? Value() : flow.buffers[access.buffer];
  return buffer ? element_count(buffer.shape()) : 0;
}

bool is_large(const Dataflow& flow, const Statement& access) {
  return access.is_access() && !access.guard &&
         elements_in(flow, access).range().high >= min_prefetched_bytes / size_of(access.dtype);
}

bool streams(const Dataflow& flow, const Statement& access) {
  return access.lane_stride == Expr(1) && is_large(flow, access);
}

/// Whether its offset follows from an index that is read from data.
bool is_picked(const Dataflow& flow, const Statement& access) {
  return std::ranges::any_of(flow.statements, [&](const Statement& check) {
    return check.kind == Kind::check_index && !check.variable.is_constant() &&
           sym::contains(access.expr, check.variable);
  });
}

Statement prefetch_of(const Statement& access, Expr offset) {
  return {.kind = Kind::prefetch, .dtype = access.dtype, .expr = offset, .buffer = access.buffer};
}

/// The load that gives the check its index, which may be cast or wrapped first.
const Statement* index_load(const Dataflow& flow, const Statement& check) {
  const Statement* source = &flow.statements[check.operands[0]];
  while (source->kind == Kind::apply && (source->op == Op::cast || source->op == Op::where))
    source = &flow.statements[source->operands.back()];
  const bool is_index = source->kind == Kind::load && !source->guard && is_integer(source->dtype);
  return is_index && elements_in(flow, *source) != 0 ? source : nullptr;
}

/// Puts `added` after each statement under `body` that is a load with this result and buffer.
void add_after(std::vector<Statement>& body, const Statement& load, const Statement& added) {
  for (auto statement = body.begin(); statement != body.end(); ++statement) {
    add_after(statement->body, load, added);
    if (statement->kind == Kind::load && statement->result == load.result &&
        statement->buffer == load.buffer)
      statement = body.insert(statement + 1, added);
  }
}

void prefetch_picked_rows(Kernel& kernel, const Dataflow& flow, const Statement& check) {
  const Statement* source = index_load(flow, check);
  std::optional<Statement> index;
  std::map<Register, Statement> rows;
  for_each_statement(kernel.body, [&](const Statement& load) {
    if (load.kind != Kind::load || source == nullptr) return;
    if (load.result == source->result && load.buffer == source->buffer &&
        load.lane_stride == Expr(0))
      index = load;
    if (index && streams(flow, load) && sym::contains(load.expr, check.variable))
      rows[load.result] = load;
  });
  if (!index || rows.empty()) return;
  Statement later = *index;
  // Scheduling numbers accumulators after the flow's statements, so this comes after those.
  later.result = check.result + 2 * static_cast<Register>(flow.statements.size());
  later.expr = sym::min(later.expr + indices_ahead, elements_in(flow, later) - 1);
  add_after(kernel.body, *index, later);
  for (const auto& [result, load] : rows) {
    Statement prefetch = prefetch_of(load, load.expr);
    prefetch.operands = {later.result};
    prefetch.variable = check.variable;
    add_after(kernel.body, load, prefetch);
  }
}

/// It does not ask how large the buffers are, so that a kernel is the same for any number of rows.
void prefetch_next_row(Kernel& kernel, const Dataflow& flow) {
  const auto is_in_order = [&](const Statement& access) {
    return access.lane_stride == Expr(1) && !access.guard && access.buffer != scratch_buffer;
  };
  const auto work_in = [](const Statement& pass) {
    return std::ssize(pass.body) + 8 * std::ranges::count_if(pass.body, [](const Statement& s) {
                                     return has_trait(s.op, trait::costly);
                                   });
  };
  std::vector<Statement*> passes;
  for (Statement& statement : kernel.body) {
    if (statement.kind == Kind::loop && statement.vectorized) passes.push_back(&statement);
  }
  if (passes.size() < 2 || kernel.row_variables.empty()) return;
  Statement& busiest = **std::ranges::max_element(
      passes.begin() + 1, passes.end(), {}, [&](const Statement* pass) { return work_in(*pass); });
  const Expr row = kernel.row_variables.back();
  for (const Statement& load : passes[0]->body) {
    if (load.kind == Kind::load && is_in_order(load) && sym::contains(load.expr, row) &&
        !is_picked(flow, load))
      busiest.body.push_back(prefetch_of(load, sym::substitute(load.expr, row, row + 1)));
  }
  for (size_t i = 0; &busiest != passes.back() && i < passes.back()->body.size(); ++i) {
    const Statement& store = passes.back()->body[i];
    if (store.kind == Kind::store && is_in_order(store))
      busiest.body.push_back(prefetch_of(store, store.expr));
  }
}

/// A walk down columns takes one line from each of many rows, so it asks for those further along.
void prefetch_along_rows(Statement& columns, const Dataflow& flow) {
  for (Statement& walk : columns.body) {
    std::vector<Statement> added;
    for (const Statement& load : walk.body) {
      if (load.kind == Kind::load && streams(flow, load) && !is_picked(flow, load) &&
          sym::coefficient(load.expr, walk.variable).value_or(0).range().high >= min_far_stride)
        added.push_back(prefetch_of(load, load.expr + bytes_ahead / size_of(load.dtype)));
    }
    walk.body.insert(walk.body.end(), added.begin(), added.end());
  }
}

/// Each step of a transpose reads one element of several lines, and asks for what follows one of
/// them. It also asks for the rows that it is about to write.
void prefetch_transposed(Statement& columns, Expr row, const Dataflow& flow, int lanes) {
  std::vector<Statement> added;
  for (const Statement& access : columns.body) {
    if (access.kind == Kind::store && streams(flow, access))
      added.push_back(prefetch_of(access, sym::substitute(access.expr, row, row + rows_ahead)));
    if (access.kind != Kind::load || !is_large(flow, access) || is_picked(flow, access) ||
        access.lane_stride.value_or(0).range().high < min_far_stride)
      continue;
    added.push_back(prefetch_of(access, access.expr + *access.lane_stride * sym::mod(row, lanes) +
                                            bytes_ahead / 2 / size_of(access.dtype)));
  }
  columns.body.insert(columns.body.end(), added.begin(), added.end());
}

}  // namespace

void add_prefetches(Kernel& kernel, const Dataflow& flow, int lanes) {
  for (const Statement& check : flow.statements) {
    if (check.kind == Kind::check_index && !check.variable.is_constant())
      prefetch_picked_rows(kernel, flow, check);
  }
  prefetch_next_row(kernel, flow);
  if (kernel.body.empty() || !kernel.body.back().over_columns) return;
  prefetch_along_rows(kernel.body.back(), flow);
  if (flow.is_tiled && !kernel.row_variables.empty())
    prefetch_transposed(kernel.body.back(), kernel.row_variables.back(), flow, lanes);
}

}  // namespace supple

#include "fusion/dataflow.h"

#include <algorithm>

#include "sym/context.h"

namespace supple {

void Statement::rename(std::span<const Register> names) {
  result = names[result];
  for (Register& operand : operands) operand = names[operand];
  if (guard) guard = names[*guard];
}

Expr Dataflow::new_variable(Expr extent_of_it) {
  return sizes->index(next_variable++, extent_of_it);
}

int Dataflow::buffer_of(Value value) {
  const auto position = std::ranges::find(buffers, value) - buffers.begin();
  if (position == std::ssize(buffers)) buffers.push_back(value);
  return static_cast<int>(position);
}

Values Dataflow::touched_by(Statement::Kind kind) const {
  Values values;
  for (const Statement& statement : statements) {
    if (statement.kind == kind && std::ranges::count(values, buffers[statement.buffer]) == 0)
      values.push_back(buffers[statement.buffer]);
  }
  return values;
}

void Dataflow::substitute(Expr variable, Expr value) {
  for (Statement& statement : statements)
    statement.expr = sym::substitute(statement.expr, variable, value);
}

void Dataflow::prune() {
  std::vector<bool> is_needed(statements.size());
  for (const Statement& statement : statements | std::views::reverse) {
    if (statement.kind != Statement::Kind::store && !is_needed[statement.result]) continue;
    is_needed[statement.result] = true;
    for (const Register operand : statement.operands) is_needed[operand] = true;
    if (statement.guard) is_needed[*statement.guard] = true;
  }
  const Values old_buffers = std::exchange(buffers, {});
  std::vector<Register> renamed;
  for (Statement& statement : std::exchange(statements, {})) {
    renamed.push_back(static_cast<Register>(statements.size()));
    if (!is_needed[statement.result]) continue;
    statement.rename(renamed);
    if (statement.is_access()) statement.buffer = buffer_of(old_buffers[statement.buffer]);
    statements.push_back(std::move(statement));
  }
}

void put_in_order(std::vector<const Node*>& nodes) {
  std::ranges::sort(nodes, {}, &Node::position);
  nodes.erase(std::unique(nodes.begin(), nodes.end()), nodes.end());
}

}  // namespace supple

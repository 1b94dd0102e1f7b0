#include "plan/signature.h"

#include <algorithm>

namespace supple {
namespace {

TensorInfo::Size public_size(Expr size) {
  if (size.is_constant()) return size.constant();
  return size.kind() == sym::Kind::symbol ? size.node().name : to_string(size);
}

Port port(const std::string& name, const Type& type, Plan& plan) {
  Port result{describe_tensor(name, type)};
  for (const Expr size : type.shape) result.shape.push_back(plan.sizes.slot(size));
  return result;
}

void bind_once(Expr symbol, size_t input, std::optional<size_t> axis, Plan& plan) {
  const Slot slot = plan.sizes.slot(symbol);
  if (std::ranges::count(plan.symbols, slot, &SymbolSource::slot) == 0)
    plan.symbols.push_back({slot, input, axis});
}

PlanCheck plan_check(const sym::Check& check, Plan& plan) {
  const auto [relation, lhs, rhs] = check.constraint;
  PlanCheck result{relation,       plan.sizes.slot(lhs), plan.sizes.slot(rhs),
                   to_string(lhs), to_string(rhs),       check.reason};
  for (const Expr symbol : sym::symbols_in(check.constraint))
    result.symbols.emplace_back(to_string(symbol), plan.sizes.slot(symbol));
  return result;
}

}  // namespace

TensorInfo describe_tensor(const std::string& name, const Type& type) {
  TensorInfo info{name, type.dtype};
  for (const Expr size : type.shape) info.shape.push_back(public_size(size));
  return info;
}

void plan_signature(const Graph& graph, Plan& plan) {
  for (const Input& input : graph.inputs()) {
    const size_t position = plan.inputs.size();
    plan.inputs.push_back(port(input.name, input.declared, plan));
    if (input.symbol) bind_once(*input.symbol, position, std::nullopt, plan);
    for (size_t axis = 0; axis < input.declared.shape.size(); ++axis) {
      const Expr size = input.declared.shape[axis];
      if (size.kind() == sym::Kind::symbol) bind_once(size, position, axis, plan);
    }
  }
  for (const sym::Check& check : graph.checks()) plan.checks.push_back(plan_check(check, plan));
  for (const Output& output : graph.outputs())
    plan.outputs.push_back(port(output.name, output.value.type(), plan));
}

}  // namespace supple

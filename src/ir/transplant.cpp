#include "ir/transplant.h"

#include <utility>

#include "sym/context.h"

namespace supple {
namespace {

/// Takes out the operands that a loop only reads and that have just become constants, and returns
/// them by position. Inside the body, they can be packed.
Values take_new_constants(const Node& loop, Values& operands) {
  const Graph& body = *loop.regions[0];
  const size_t first = body.outputs().size() - loop.attributes.size.constant();
  Values taken(body.inputs().size());
  for (size_t i = taken.size(); i-- > first;) {
    if (operands[i].op() != Op::constant || loop.operands[i].op() == Op::constant) continue;
    taken[i] = operands[i];
    operands.erase(operands.begin() + static_cast<int64_t>(i));
  }
  return taken;
}

}  // namespace

Expr Transplant::operator()(Expr size) {
  if (const auto known = symbols_.find(size); known != symbols_.end()) return known->second;
  const Expr copied = sym::substitute(size, [&](Expr symbol) {
    const auto [entry, is_new] = symbols_.try_emplace(symbol);
    if (is_new) entry->second = graph_.sizes().symbol(symbol.node().name);
    return entry->second;
  });
  if (sym::is_long(size)) symbols_[size] = copied;
  return copied;
}

Shape Transplant::operator()(Shape sizes) {
  for (Expr& size : sizes) size = (*this)(size);
  return sizes;
}

Type Transplant::operator()(Type type) {
  type.shape = (*this)(std::move(type.shape));
  return type;
}

Value Transplant::copy(const Input& input) {
  graph_.set_origin(input.value.node().origin);
  return values_[input.value] = graph_.add_input(input.name, (*this)(input.declared));
}

void Transplant::copy(const sym::Check& check) {
  const auto [relation, lhs, rhs] = check.constraint;
  graph_.set_origin("");
  graph_.require({relation, (*this)(lhs), (*this)(rhs)}, [&] { return check.reason; });
}

void Transplant::copy(const Node& node) {
  Values operands;
  for (const Value operand : node.operands) operands.push_back((*this)[operand]);
  Attributes attributes = node.attributes;
  for_each_size(attributes, [&](Expr& size) { size = (*this)(size); });
  std::vector<Region> regions;
  const Values fixed = node.op == Op::loop ? take_new_constants(node, operands) : Values();
  for (const Region& region : node.regions)
    regions.push_back(std::make_shared<Graph>(copy_region(*region, fixed)));
  graph_.set_origin(node.origin);
  const Node& copied =
      at_place([&] { return node.origin.empty() ? place_of(node) : node.origin; },
               [&]() -> const Node& {
                 return graph_.add(node.op, std::move(operands), attributes, std::move(regions));
               });
  for (const Value result : node.results()) values_[result] = {copied, result.result()};
}

Graph Transplant::copy_region(const Graph& region, const Values& fixed) {
  Transplant inner;
  inner.graph_ = graph_.new_region();
  inner.symbols_ = std::move(symbols_);
  for (size_t i = 0; i < region.inputs().size(); ++i) {
    const Input& input = region.inputs()[i];
    if (i < fixed.size() && fixed[i]) {
      inner.assign(input.value, inner.graph_.add(Op::constant, {}, fixed[i].attributes()));
    } else {
      inner.copy(input);
    }
  }
  Graph copied = inner.finish(region);
  symbols_ = std::move(inner.symbols_);
  return copied;
}

Graph Transplant::finish(const Graph& source) {
  for (const sym::Check& check : source.checks()) copy(check);
  for (const Node& node : source.nodes()) {
    if (node.op != Op::input) copy(node);
  }
  for (const Output& output : source.outputs())
    graph_.add_output(output.name, (*this)[output.value]);
  return std::move(graph_);
}

Expr add_size_input(Graph& graph, const std::string& name, sym::Range range) {
  graph.add_input(name, scalar_type(DType::i64));
  const Expr symbol = graph.sizes().symbol(name);
  const auto reason = [] { return "a size is out of its range"; };
  if (range.low != sym::Range::lowest)
    graph.require({sym::Relation::at_most, range.low, symbol}, reason);
  if (range.high != sym::Range::highest)
    graph.require({sym::Relation::at_most, symbol, range.high}, reason);
  return sym::simplify(symbol);
}

Graph freeze_inputs(const Graph& graph, std::span<const std::optional<Tensor>> values) {
  Transplant frozen;
  for (size_t i = 0; i < values.size(); ++i) {
    const Input& input = graph.inputs()[i];
    if (values[i]) {
      frozen.assign(input.value, frozen.graph().add(Op::constant, {}, {.value = values[i]}));
    } else {
      frozen.copy(input);
    }
  }
  return frozen.finish(graph);
}

}  // namespace supple

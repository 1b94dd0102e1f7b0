#include "ir/rewrite.h"

namespace supple {

GraphCopier::GraphCopier(const Graph& source)
    : source_(source), graph_(source.successor()), counterparts_(source.nodes().size()) {
  for (const Input& input : source.inputs()) {
    assign(input.value.node(), {graph_.add_input(input.name, input.declared)});
  }
}

Value GraphCopier::operator[](Value old) const {
  return old ? counterparts_[old.node().position].at(old.result()) : Value();
}

const Node& GraphCopier::copy(const Node& old, const std::function<Graph(const Graph&)>& pass) {
  std::vector<Region> regions;
  for (const Region& region : old.regions)
    regions.push_back(std::make_shared<Graph>(pass(*region)));
  Values operands;
  for (const Value operand : old.operands) operands.push_back((*this)[operand]);
  graph_.set_origin(old.origin);
  const Node& node = graph_.add(old.op, std::move(operands), old.attributes, std::move(regions));
  assign(old, node.results());
  return node;
}

void GraphCopier::assign(const Node& old, Values results) {
  SUPPLE_ASSERT(results.size() == old.types.size());
  for (size_t result = 0; result < results.size(); ++result) {
    const Type& before = old.types[result];
    const Type& after = results[result].type();
    SUPPLE_ASSERT(before.dtype == after.dtype && before.rank() == after.rank() &&
                  before.kind == after.kind && before.device == after.device);
  }
  counterparts_[old.position] = std::move(results);
}

Graph GraphCopier::finish() {
  for (const Output& output : source_.outputs()) {
    graph_.add_output(output.name, (*this)[output.value]);
  }
  graph_.prune();
  return std::move(graph_);
}

Graph rewrite(const Graph& graph, Replace replace) {
  const auto rewrite_region = [&](const Graph& region) { return rewrite(region, replace); };
  GraphCopier copier(graph);
  for (const Node& old : graph.nodes()) {
    if (old.op == Op::input) continue;
    at_place([&] { return old.origin.empty() ? place_of(old) : old.origin; },
             [&] {
               auto replacement = replace(copier.copy(old, rewrite_region));
               if (replacement) copier.assign(old, std::move(*replacement));
             });
  }
  return copier.finish();
}

Graph rewrite_values(const Graph& graph, FunctionRef<Value(Value)> replace) {
  return rewrite(graph, [&](const Node& node) -> std::optional<Values> {
    const Value replacement = node.types.size() == 1 ? replace(node) : Value();
    if (!replacement) return std::nullopt;
    return Values{replacement};
  });
}

Graph rebuild(const Graph& graph) {
  return rewrite(graph, [](const Node&) { return std::optional<Values>(); });
}

}  // namespace supple

// The higher-order ops: those whose arguments are graphs.
#include <algorithm>

#include "formats/aten/nodes.h"
#include "ir/print.h"

namespace supple::aten {
namespace {

using Kind = Argument::Kind;

constexpr std::string_view prefix = "higher_order.";

const GraphSpec& graph_in(const NodeSpec& node, size_t position) {
  if (position >= node.arguments.size() || !node.arguments[position].value.graph)
    fail("argument {} should be a graph", position);
  return *node.arguments[position].value.graph;
}

/// The arguments from `first` on, with the items of a list in its place.
Values values_from(Scope& scope, const NodeSpec& node, size_t first) {
  Values values;
  for (const NamedArgument& argument : node.arguments | std::views::drop(first)) {
    if (argument.value.kind != Kind::list) values.push_back(scope.value(argument.value));
    for (const Argument& item : argument.value.items) values.push_back(scope.value(item));
  }
  return values;
}

Values add_inputs(Graph& region, const Values& arguments) {
  Values inputs;
  for (const Value argument : arguments)
    inputs.push_back(region.add_input(strformat("a{}", region.inputs().size()), argument.type()));
  return inputs;
}

Region finish(Graph region, const Values& results) {
  for (const Value result : results)
    region.add_output(default_output_name(region.outputs().size()), result);
  region.prune();
  return std::make_shared<Graph>(std::move(region));
}

Value as_condition(Value x) { return ops::truth(ops::reshape(x, {})); }

}  // namespace

bool NodeImporter::is_control_flow(const NodeSpec& node) {
  constexpr std::array names = {"cond", "while_loop", "wrap_with_set_grad_enabled",
                                "wrap_with_autocast"};
  return node.target.starts_with(prefix) &&
         std::ranges::count(names, node.target.substr(prefix.size())) > 0;
}

Values NodeImporter::convert_control_flow(const NodeSpec& node) {
  const std::string name = node.target.substr(prefix.size());
  if (name == "cond") return branch(node);
  if (name == "while_loop") return loop(node);
  // Gradients mean nothing here, and neither does autocast that is turned off.
  const size_t position = name == "wrap_with_autocast" ? 4 : 1;
  const GraphSpec& body = graph_in(node, position);
  if (position == 4 && node.arguments[2].value.number.number != Number(int64_t{0}))
    throw Unsupported{"autocast is on; export after `run_decompositions()`"};
  return inline_graph(body, values_from(scope_, node, position + 1), scope_.graph);
}

Values NodeImporter::inline_graph(const GraphSpec& spec, const Values& arguments, Graph& graph) {
  if (arguments.size() != spec.inputs.size())
    fail("a graph takes {} inputs, but is given {}", spec.inputs.size(), arguments.size());
  Scope inner{graph, spec, Symbols(scope_.symbols, graph)};
  for (size_t i = 0; i < arguments.size(); ++i) {
    const Argument& input = spec.inputs[i];
    if (input.kind == Kind::tensor) {
      inner.memory.define_input(input.text, arguments[i], inner.meta(input.text));
    } else if (input.kind == Kind::number && !inner.symbols.knows(input.number)) {
      inner.symbols.bind(input.number, arguments[i]);
    }
  }
  NodeImporter(inner, options_, host_ops_).add_all();
  for (size_t i = 0; i < arguments.size(); ++i) {
    if (spec.inputs[i].kind == Kind::tensor && inner.value(spec.inputs[i]) != arguments[i])
      throw Unsupported{"a graph inside it writes to its input"};
  }
  Values results;
  for (const Argument& output : spec.outputs) results.push_back(inner.value(output));
  return results;
}

Values NodeImporter::branch(const NodeSpec& node) {
  Values operands = values_from(scope_, node, 3);
  std::vector<Region> regions;
  for (const size_t position : {1, 2}) {
    Graph region = scope_.graph.new_region();
    const Values results =
        inline_graph(graph_in(node, position), add_inputs(region, operands), region);
    regions.push_back(finish(std::move(region), results));
  }
  operands.insert(operands.begin(), as_condition(scope_.value(node.arguments[0].value)));
  return scope_.graph.add(Op::if_, operands, {}, regions).results();
}

Values NodeImporter::loop(const NodeSpec& node) {
  const GraphSpec& test = graph_in(node, 0);
  Values operands = values_from(scope_, node, 2);
  Graph region = scope_.graph.new_region();
  region.add_input("iteration", scalar_type(DType::i64));
  Values state = add_inputs(region, operands);
  Values results = inline_graph(graph_in(node, 1), state, region);
  if (results.size() > state.size()) fail("the body returns more values than it takes");
  std::ranges::copy(results, state.begin());
  results.insert(results.begin(), as_condition(inline_graph(test, state, region).at(0)));

  const Value enters = as_condition(inline_graph(test, operands, scope_.graph).at(0));
  operands.insert(operands.begin(), ops::where(enters, sym::Range::highest, 0));
  return scope_.graph.add(Op::loop, operands, {}, {finish(std::move(region), results)}).results();
}

}  // namespace supple::aten

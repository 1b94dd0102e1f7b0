// Control flow, sequences, and the nodes that are kept as they were.
#include <algorithm>

#include "base/fail.h"
#include "formats/onnx/export/guards.h"

namespace supple::onnx {
namespace {

/// A region as a subgraph, which reads the outer graph's values by their names.
class Subgraph {
 public:
  Subgraph(Exporter& outer, const Graph& region)
      : draft(std::make_shared<Draft>(outer.draft().catalogue())),
        guards(region),
        out(region, *draft, outer.opset(), outer.source(), &outer) {}

  Name add_input(const Type& type) {
    Name name = draft->catalogue().new_name("carried");
    draft->add_input(name, describe(type));
    return name;
  }

  void add_output(const Name& value, const Type& type) {
    draft->add_output(value, draft->catalogue().new_name("result"), describe(type));
  }

  std::shared_ptr<Draft> draft;
  Guards guards;
  Exporter out;
};

Names add_with_results(Exporter& out, Draft::Node node, size_t count) {
  while (node.outputs.size() < count)
    node.outputs.push_back(out.draft().catalogue().new_name(node.op));
  out.draft().add(node);
  return node.outputs;
}

}  // namespace

Names emit_branch(Exporter& out, const Node& node) {
  Draft::Node branch{.op = "If", .inputs = {out[node.operands[0]]}};
  for (const Region& region : node.regions) {
    Subgraph way(out, *region);
    for (size_t i = 0; i < region->inputs().size(); ++i)
      way.out.define(region->inputs()[i].value, out[node.operands[1 + i]]);
    way.out.add_nodes();
    for (const Output& output : region->outputs())
      way.add_output(way.guards.guarded_result(way.out, output.value), output.value.type());
    branch.graphs.emplace_back(branch.graphs.empty() ? "then_branch" : "else_branch", way.draft);
  }
  return add_with_results(out, std::move(branch), node.types.size());
}

Names emit_loop(Exporter& out, const Node& node) {
  const Graph& region = *node.regions[0];
  const auto joined_count = static_cast<size_t>(node.attributes.size.constant());
  const size_t carried = node.types.size() - joined_count;
  Draft::Node loop{.op = "Loop",
                   .inputs = {out[node.operands[0]], out.number(int64_t{1}, DType::boolean)}};
  Subgraph body(out, region);
  body.out.define(region.inputs()[0].value, body.add_input({DType::i64}));
  body.add_input({DType::boolean});
  for (size_t i = 1; i < region.inputs().size(); ++i) {
    const Value input = region.inputs()[i].value;
    if (i <= carried) loop.inputs.push_back(out[node.operands[i]]);
    body.out.define(input, i <= carried ? body.add_input(input.type()) : out[node.operands[i]]);
  }
  body.out.add_nodes();
  const auto growing = [&](size_t result) {
    Type type = node.types[result];
    type.shape[0] = region.new_symbol();
    return type;
  };
  for (size_t i = 0; i < region.outputs().size(); ++i) {
    const Value result = region.outputs()[i].value;
    if (i <= carried) {
      // Every turn computes the condition, so that bears the checks.
      body.add_output(i == 0 ? body.guards.guarded_result(body.out, result) : body.out[result],
                      result.type());
      continue;
    }
    // ONNX can stack the pieces itself, but their sizes are lost if there are none.
    loop.inputs.push_back(out[node.operands[region.inputs().size() + i - carried - 1]]);
    const Name before = body.add_input(growing(i - 1));
    body.add_output(body.out.add("Concat", {before, body.out[result]}, integer("axis", 0)),
                    growing(i - 1));
  }
  loop.graphs.emplace_back("body", body.draft);
  return add_with_results(out, std::move(loop), node.types.size());
}

Name emit_list(Exporter& out, const Node& node) {
  const Attributes& at = node.attributes;
  Names inputs = {out[node.operands[0]]};
  if (node.op == Op::split) inputs.push_back(out.sizes().scalar(at.size));
  return out.add("SplitToSequence", inputs,
                 integer("axis", at.axis) + integer("keepdims", node.op == Op::split ? 1 : 0));
}

Names emit_items(Exporter& out, const Node& node) {
  Names items;
  while (items.size() < node.types.size()) {
    Expr position = node.attributes.start + std::ssize(items);
    if (const Expr from_end = position - node.operands[0].type().length;
        from_end.is_constant() && !position.is_constant())
      position = from_end;
    items.push_back(out.add("SequenceAt", {out[node.operands[0]], out.sizes().scalar(position)}));
  }
  return items;
}

Names emit_kept(Exporter& out, const Node& node) {
  const auto found = out.source().kept.find(node.attributes.host);
  if (found == out.source().kept.end())
    fail("cannot export {}, which PyTorch runs for us", node.attributes.host->name);
  const KeptNode& kept = found->second;
  Draft& draft = out.draft();
  if (kept.weight_data) return {draft.catalogue().weight(kept.fields, *kept.weight_data)};
  Draft::Node copy{
      .op = kept.op, .fields = kept.fields, .name = kept.name, .captures = kept.captures};
  auto operand = node.operands.begin();
  for (const bool is_given : kept.has_input) copy.inputs.push_back(is_given ? out[*operand++] : "");
  for (const Name& name : kept.captures) {
    const Value value = *operand++;
    if (std::ranges::count(out.graph().inputs(), name, &Input::name) == 0)
      draft.publish(out[value], name);
  }
  for (size_t i = 0; i < kept.outputs.size(); ++i) {
    using enum KeptNode::Output;
    copy.outputs.push_back(kept.outputs[i] == absent ? "" : draft.catalogue().new_name(kept.op));
    if (kept.outputs[i] == typed) draft.annotate(copy.outputs[i], node.types[i]);
  }
  draft.add(copy);
  return copy.outputs;
}

}  // namespace supple::onnx

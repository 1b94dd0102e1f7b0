#include "formats/onnx/import.h"

#include <algorithm>

#include "formats/onnx/input_sizes.h"
#include "formats/onnx/scope.h"
#include "ir/rewrite.h"
#include "ir/verify.h"
#include "sym/context.h"

namespace supple::onnx {
namespace {

Type type_of(const ValueInfo& input, const std::vector<std::string>& names, Graph& graph) {
  if (!input.is_tensor) fail("only tensors are supported as inputs");
  if (!input.shape) fail("the file does not give its rank");
  Type type{dtype_from_onnx(input.data_type)};
  for (const Dimension& size : *input.shape)
    type.shape.push_back(size.value >= 0 ? size.value : graph.sizes().symbol(names[type.rank()]));
  return type;
}

Graph import_graph(const Model& model, TensorLoader& tensors, const SizeNames& names) {
  Graph graph;
  Session session{model, tensors};
  Scope scope(session, graph);
  for (const ValueInfo& input : passed_inputs(model.graph)) {
    const std::string place = "input " + quote(input.name);
    graph.set_origin(place);
    at_place([&] { return place; },
             [&] {
               Type type = type_of(input, names[graph.inputs().size()], graph);
               scope.define(input.name, graph.add_input(std::string(input.name), std::move(type)));
             });
  }
  for (const Datum& result : scope.add(model.graph)) {
    const std::string name(model.graph.outputs[graph.outputs().size()].name);
    at_place([&] { return "output " + quote(name); },
             [&] { graph.add_output(name, result.tensor()); });
  }
  if (graph.outputs().empty()) fail("the graph has no outputs");
  graph.prune();
  return graph;
}

}  // namespace

Graph import_model(const MappedFile& file, const std::filesystem::path& path) {
  return at_place(
      [&] { return path.string(); },
      [&] {
        const Model model = read_model(file.bytes);
        refuse_unsupported_ops(model);
        if ((model.opset != 0 && model.opset < oldest_opset) || model.opset > newest_opset) {
          fail("opset {} is not supported; Supple reads {} to {}", model.opset, oldest_opset,
               newest_opset);
        }
        TensorLoader tensors(file, path.parent_path());
        const auto import = [&](const SizeNames& names) {
          return import_graph(model, tensors, names);
        };
        const Graph graph = import(name_sizes(passed_inputs(model.graph), import));
        verify(graph);
        return rebuild(graph);
      });
}

}  // namespace supple::onnx

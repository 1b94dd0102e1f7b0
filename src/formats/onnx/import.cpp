#include "formats/onnx/import.h"

#include <algorithm>

#include "formats/onnx/inlining.h"
#include "formats/onnx/input_sizes.h"
#include "formats/onnx/keeper.h"
#include "formats/onnx/lookup.h"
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

Graph import_graph(const Model& model, TensorLoader& tensors, const SizeNames& names,
                   Keeper* keeper) {
  Graph graph;
  Session session{model, tensors, keeper};
  Scope scope(session, graph);
  for (const ValueInfo& input : passed_inputs(model.graph)) {
    const std::string place = "input " + quote(input.name);
    graph.set_origin(place);
    at_place([&] { return place; },
             [&] {
               if (keeper != nullptr && (!input.shape || !has_dtype(input.data_type)))
                 return scope.define(input.name, keeper->keep_input(graph, input));
               Type type = type_of(input, names[graph.inputs().size()], graph);
               scope.define(input.name, graph.add_input(std::string(input.name), std::move(type)));
             });
  }
  for (const Datum& result : scope.add(model.graph)) {
    const ValueInfo& output = model.graph.outputs[graph.outputs().size()];
    at_place([&] { return "output " + quote(output.name); },
             [&] {
               graph.add_output(
                   std::string(output.name),
                   keeper != nullptr ? keeper->output(graph, output, result) : result.tensor());
             });
  }
  if (graph.outputs().empty()) fail("the graph has no outputs");
  graph.prune();
  return graph;
}

void read_metadata(const Model& model, Source& source) {
  source.description = describe_model(model);
  source.model_fields = only_fields(model.bytes, {4, 5, 6, 14});
  source.graph_fields = only_fields(model.graph.bytes, {2, 10, 16});
  for (const TensorProto& weight : model.graph.initializers) {
    if (has_dtype(weight.data_type)) source.weight_dtypes.insert(dtype_from_onnx(weight.data_type));
  }
  for (const auto* values : {&model.graph.inputs, &model.graph.outputs}) {
    for (const ValueInfo& value : *values)
      source.notes[std::string(value.name)] = only_fields(value.bytes, {3, 4});
  }
}

Graph import_checked(const Model& model, TensorLoader tensors, Source* source) {
  std::optional<Keeper> keeper;
  if (source != nullptr) read_metadata(model, *source);
  if (source != nullptr && source->new_opset) keeper.emplace(model, *source->new_opset, *source);
  if (!keeper) refuse_unsupported_ops(model);
  if ((model.opset != 0 && model.opset < oldest_opset) || model.opset > newest_opset) {
    fail("opset {} is not supported; Supple reads {} to {}", model.opset, oldest_opset,
         newest_opset);
  }
  check_inlined_size(model);
  const auto import = [&](const SizeNames& names) {
    return import_graph(model, tensors, names, keeper ? &*keeper : nullptr);
  };
  const Graph graph = import(name_sizes(passed_inputs(model.graph), import));
  verify(graph);
  if (source != nullptr && !source->description->optional_inputs.empty())
    source->files = std::make_shared<TensorLoader>(tensors);
  return rebuild(graph);
}

std::string model_name(const std::filesystem::path& path) {
  return path.empty() ? "the model" : path.string();
}

/// Moves the values of these names to the front, in this order, and gives the rest.
std::span<ValueInfo> bring_forward(std::span<ValueInfo> values,
                                   std::span<const std::string> names) {
  for (const std::string_view name : names) {
    const auto found = std::ranges::find(values, name, &ValueInfo::name);
    SUPPLE_ASSERT(found != values.end());
    std::rotate(values.begin(), found, found + 1);
    values = values.subspan(1);
  }
  return values;
}

}  // namespace

Graph import_model(const MappedFile& file, const std::filesystem::path& path, Source* source) {
  return at_place([&] { return model_name(path); },
                  [&] { return import_checked(read_model(file.bytes), {file, path}, source); });
}

Graph import_again(const Source& first, std::span<const std::string> inputs,
                   std::span<const std::string> outputs, Source& source) {
  Model model = read_model(first.files->file().bytes);
  GraphProto& graph = model.graph;
  bring_forward(graph.inputs, inputs);
  bring_forward(graph.outputs, outputs);
  graph.outputs.resize(outputs.size());
  const std::unordered_set<std::string_view> passed(inputs.begin(), inputs.end());
  std::erase_if(graph.initializers,
                [&](const TensorProto& weight) { return passed.contains(weight.name); });
  return at_place([&] { return model_name(first.files->path()); },
                  [&] { return import_checked(model, *first.files, &source); });
}

}  // namespace supple::onnx

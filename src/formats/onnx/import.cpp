#include "formats/onnx/import.h"

#include <algorithm>

#include "formats/onnx/call_forms.h"
#include "formats/onnx/inlining.h"
#include "formats/onnx/input_sizes.h"
#include "formats/onnx/keeper.h"
#include "formats/onnx/lookup.h"
#include "formats/onnx/string_codes.h"
#include "ir/rewrite.h"
#include "ir/verify.h"
#include "sym/context.h"

namespace supple::onnx {
namespace {

Type type_of(const ValueInfo& input, const std::vector<std::string>& names, Graph& graph) {
  if (!input.is_tensor && input.data_type == 0) fail("only tensors are supported as inputs");
  if (!input.shape) fail("the file does not give its rank");
  Type type{input_dtype(input.data_type)};
  for (const Dimension& size : *input.shape)
    type.shape.push_back(size.value >= 0 ? size.value : graph.sizes().symbol(names[type.rank()]));
  return type;
}

/// Adds an input whose axes have sizes of their own where they would share one with an earlier
/// axis.
Value add_apart(const ValueInfo& input, const std::vector<std::string>& names, Graph& graph,
                Session& session) {
  std::vector<std::string> own = names;
  for (size_t axis = 0; axis < own.size(); ++axis) {
    if (graph.sizes().has_symbol(own[axis])) own[axis] = strformat("{}_{}", input.name, axis);
    while (graph.sizes().has_symbol(own[axis])) own[axis] += '_';
  }
  const Value value = graph.add_input(std::string(input.name), type_of(input, own, graph));
  if (own != names) session.shapes_in_branch[value] = type_of(input, names, graph).shape;
  return value;
}

Graph import_graph(Session session, const std::vector<ValueInfo>& inputs, const SizeNames& names) {
  const Model& model = session.model;
  Keeper* keeper = session.keeper;
  Graph graph;
  Scope scope(session, graph);
  const std::set<std::string_view> in_one_branch = read_by_one_branch(model.graph);
  for (const ValueInfo& input : inputs) {
    const std::string place = "input " + quote(input.name);
    graph.set_origin(place);
    at_place([&] { return place; },
             [&] {
               if (keeper != nullptr &&
                   (!input.is_tensor || !input.shape || !has_dtype(input.data_type)))
                 return scope.define(input.name, keeper->keep_input(graph, input));
               const std::vector<std::string>& axes = names[graph.inputs().size()];
               const Value value =
                   keeper == nullptr && in_one_branch.contains(input.name)
                       ? add_apart(input, axes, graph, session)
                       : graph.add_input(std::string(input.name), type_of(input, axes, graph));
               scope.define(input.name, input_datum(value, input.data_type));
             });
  }
  for (const Datum& result : scope.add(model.graph)) {
    const ValueInfo& output = model.graph.outputs[graph.outputs().size()];
    at_place([&] { return "output " + quote(output.name); },
             [&] {
               graph.add_output(std::string(output.name),
                                keeper != nullptr
                                    ? keeper->output(graph, output, result)
                                    : output_tensor(result, output.name, *model.labels));
             });
  }
  if (graph.outputs().empty()) fail("the graph has no outputs");
  graph.prune();
  return graph;
}

/// Imports the model for any call, or if `call` is not empty, for those of its form.
Reading read_for(const Model& model, TensorLoader& tensors, Keeper* keeper,
                 std::span<const Tensor> call, const std::vector<bool>& answers) {
  const std::vector<ValueInfo> inputs = with_ranks_of(call, passed_inputs(model.graph));
  const auto import = [&](const SizeNames& names) {
    CallSizes sizes;
    for (size_t i = 0; i < call.size(); ++i) {
      for (size_t axis = 0; axis < call[i].rank(); ++axis)
        sizes[names[i][axis]] = call[i].shape()[axis];
    }
    return search_guesses(answers, sizes, [&](Guesser& guesser) {
      return import_graph({model, tensors, guesser, keeper}, inputs, names);
    });
  };
  Reading reading =
      import(name_sizes(inputs, call, [&](const SizeNames& names) { return import(names).graph; }));
  verify_structure(reading.graph);
  reading.graph = rebuild(reading.graph);
  return reading;
}

void find_external(const GraphProto& graph, std::vector<const TensorProto*>& found) {
  for (const TensorProto& weight : graph.initializers) {
    if (weight.is_external) found.push_back(&weight);
  }
  for (const NodeProto& node : graph.nodes) {
    for (const AttributeProto& attribute : node.attributes) {
      if (attribute.tensor && attribute.tensor->is_external) found.push_back(&*attribute.tensor);
      if (attribute.graph) find_external(*attribute.graph, found);
    }
  }
}

std::vector<const TensorProto*> external_tensors(const Model& model) {
  std::vector<const TensorProto*> found;
  find_external(model.graph, found);
  for (const auto& [name, function] : model.functions) find_external(function.body, found);
  return found;
}

/// Opens all the model's external data, so that a later import needs no file.
void hold_files(const Model& model, TensorLoader& tensors) {
  for (const TensorProto* tensor : external_tensors(model))
    at_place([&] { return "tensor " + quote(tensor->name); }, [&] { tensors.raw_bytes(*tensor); });
}

/// Parses the file again, and makes the same changes to its inputs and outputs.
using ModelReader = std::function<Model()>;

/// The first import. It leaves in `source` what is needed for others, which keeps the file mapped.
Graph read_first(const ModelReader& read, const Model& model, TensorLoader& tensors,
                 Source& source) {
  const std::vector<ValueInfo> inputs = passed_inputs(model.graph);
  Rereadable again{StatedShapes(inputs)};
  Reading first;
  const auto lacks_rank = [](const ValueInfo& input) {
    return input.data_type != 0 && !input.shape;
  };
  if (std::ranges::any_of(inputs, lacks_rank)) {
    again.inputs = stated_infos(inputs);
    again.outputs = stated_infos(model.graph.outputs);
  } else {
    first = read_for(model, tensors, nullptr, {}, {});
  }
  if (first.guesses.empty() && !has_several_forms(inputs)) return std::move(first.graph);
  again.guesses = std::move(first.guesses);
  hold_files(model, tensors);
  again.read = [read, tensors](std::span<const Tensor> call, const std::vector<bool>& answers) {
    TensorLoader own = tensors;
    return read_for(read(), own, nullptr, call, answers);
  };
  source.rereadable = std::make_shared<Rereadable>(std::move(again));
  return std::move(first.graph);
}

void read_metadata(const Model& model, Source& source) {
  source.description = describe_model(model);
  source.model_fields = only_fields(model.bytes, {4, 5, 6, 14});
  if (!source.new_opset && model.labels->string_values.size() + model.labels->maps.size() > 0)
    source.labels = model.labels;
  source.graph_fields = only_fields(model.graph.bytes, {2, 10, 16});
  for (const TensorProto& weight : model.graph.initializers) {
    if (has_dtype(weight.data_type)) source.weight_dtypes.insert(dtype_from_onnx(weight.data_type));
  }
  for (const auto* values : {&model.graph.inputs, &model.graph.outputs}) {
    for (const ValueInfo& value : *values)
      source.notes[std::string(value.name)] = only_fields(value.bytes, {3, 4});
  }
}

Graph import_checked(const ModelReader& read, TensorLoader tensors, Source* source) {
  const Model model = read();
  std::optional<Keeper> keeper;
  if (source != nullptr) read_metadata(model, *source);
  if (source != nullptr && source->new_opset) keeper.emplace(model, *source->new_opset, *source);
  if (!keeper) refuse_unsupported_ops(model);
  if ((model.opset != 0 && model.opset < oldest_opset) || model.opset > newest_opset) {
    fail("opset {} is not supported; Supple reads {} to {}", model.opset, oldest_opset,
         newest_opset);
  }
  check_inlined_size(model);
  Graph graph = source != nullptr && source->may_reread
                    ? read_first(read, model, tensors, *source)
                    : read_for(model, tensors, keeper ? &*keeper : nullptr, {}, {}).graph;
  if (source != nullptr && !source->description->optional_inputs.empty()) {
    hold_files(model, tensors);
    source->files = std::make_shared<TensorLoader>(tensors);
  }
  return graph;
}

std::string model_name(const std::filesystem::path& path) {
  return path.empty() ? "the model" : path.string();
}

/// Moves the values of these names to the front, in this order.
void bring_forward(std::span<ValueInfo> values, std::span<const std::string> names) {
  for (const std::string_view name : names) {
    const auto found = std::ranges::find(values, name, &ValueInfo::name);
    SUPPLE_ASSERT(found != values.end());
    std::rotate(values.begin(), found, found + 1);
    values = values.subspan(1);
  }
}

Model with_signature(Model model, std::span<const std::string> inputs,
                     std::span<const std::string> outputs) {
  GraphProto& graph = model.graph;
  bring_forward(graph.inputs, inputs);
  bring_forward(graph.outputs, outputs);
  graph.outputs.resize(outputs.size());
  const std::unordered_set<std::string_view> passed(inputs.begin(), inputs.end());
  std::erase_if(graph.initializers,
                [&](const TensorProto& weight) { return passed.contains(weight.name); });
  return model;
}

}  // namespace

Graph import_model(const MappedFile& file, const std::filesystem::path& path, Source* source) {
  const auto read = [file] { return read_model(file.bytes); };
  return at_place([&] { return model_name(path); },
                  [&] { return import_checked(read, {file, path}, source); });
}

Graph import_again(const Source& first, const std::vector<std::string>& inputs,
                   const std::vector<std::string>& outputs, Source& source) {
  const auto read = [file = first.files->file(), inputs, outputs] {
    return with_signature(read_model(file.bytes), inputs, outputs);
  };
  return at_place([&] { return model_name(first.files->path()); },
                  [&] { return import_checked(read, *first.files, &source); });
}

bool has_external_data(std::string_view file) {
  return !external_tensors(read_model(file)).empty();
}

}  // namespace supple::onnx

#include "driver/convert_model.h"

#include "base/files.h"
#include "formats/onnx/model.h"
#include "ir/constant.h"

namespace supple {
namespace {

void count_ops(const Graph& graph, OpCounts& counts) {
  for (const Node& node : graph.nodes()) {
    if (!is_given(node)) ++counts[std::string(to_string(node.op))];
    for (const Region& region : node.regions) count_ops(*region, counts);
  }
}

void count_ops(const onnx::GraphProto& graph, OpCounts& counts) {
  for (const onnx::NodeProto& node : graph.nodes) {
    ++counts[quote_if_needed(node.op_type)];
    for (const onnx::AttributeProto& attribute : node.attributes) {
      if (attribute.graph) count_ops(*attribute.graph, counts);
    }
  }
}

OpCounts count_ops(const std::filesystem::path& path, const Graph& graph) {
  OpCounts counts;
  if (format_to_read(path) == Format::onnx) {
    const MappedFile file = map_file(path);
    count_ops(onnx::read_model(file.bytes).graph, counts);
  } else {
    count_ops(graph, counts);
  }
  return counts;
}

}  // namespace

std::pair<OpCounts, OpCounts> convert_model(const std::filesystem::path& from,
                                            const std::filesystem::path& to,
                                            const SaveOptions& options, PipelineOptions passes) {
  check_target(to, options);  // Before the long work.
  onnx::Source source;
  passes.keeps_dynamic_lists = format_of(to) == Format::onnx;
  if (format_to_read(from) == Format::onnx && format_of(to) == Format::onnx)
    source.new_opset = options.opset;
  Graph graph = read_model(from, &source);
  const OpCounts before = count_ops(from, graph);
  graph = Pipeline(passes).simplify(std::move(graph));
  passes.dump_dir.clear();
  write_model(graph, to, options, source, passes);
  return {before, count_ops(to, graph)};
}

}  // namespace supple

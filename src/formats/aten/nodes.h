// Adding the nodes of one ATen graph: by their converters, as control flow, or through PyTorch.
#pragma once

#include "formats/aten/import.h"
#include "formats/aten/lookup.h"

namespace supple::aten {

class NodeImporter {
 public:
  /// The ops that PyTorch is to run are added to `host_ops`.
  NodeImporter(Scope& scope, const ImportOptions& options, std::vector<std::string>& host_ops)
      : scope_(scope), options_(options), host_ops_(host_ops) {}

  /// With no host, throws one error that names each op that Supple lacks.
  void add_all();

 private:
  void add(const NodeSpec& node);
  void convert(const NodeSpec& node);
  void expect_recorded_type(const Argument& result, Value& value);
  void match_recorded_sizes(const Argument& result, Value value);
  void define(const NodeSpec& node, const Argument& result, Value value, Conversion::Result kind);
  void follow_layout(const NodeSpec& node, Value result);
  void call_host(const NodeSpec& node);

  // Control flow, in control_flow.cpp.
  static bool is_control_flow(const NodeSpec& node);
  Values convert_control_flow(const NodeSpec& node);
  Values inline_graph(const GraphSpec& spec, const Values& arguments, Graph& graph);
  Values branch(const NodeSpec& node);
  Values loop(const NodeSpec& node);

  Scope& scope_;
  const ImportOptions& options_;
  std::vector<std::string>& host_ops_;
};

}  // namespace supple::aten

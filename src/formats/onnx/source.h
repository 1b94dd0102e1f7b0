// What an ONNX file holds beyond its graph's meaning, for writing it out again.
#pragma once

#include <map>
#include <memory>
#include <set>
#include <unordered_set>

#include "base/files.h"
#include "base/host_function.h"
#include "base/labels.h"
#include "formats/onnx/description.h"
#include "formats/onnx/wire.h"

namespace supple::onnx {

class TensorLoader;

inline constexpr int64_t oldest_export_opset = 17;

/// A node that goes from one file to the other as it is. A `host_call` stands for it in the graph.
struct KeptNode {
  enum class Output : std::uint8_t { absent, typed, opaque };

  std::string op;
  std::string name;
  std::string domain;  ///< Empty for the standard one.
  Fields fields;       ///< All but its names and its op.
  std::vector<bool> has_input;
  std::vector<Output> outputs;
  /// The outer names that its subgraphs read. Their values follow the inputs among the operands.
  std::vector<std::string> captures;
  /// Set for a weight of a type that Supple lacks. `fields` then describes the tensor.
  std::optional<MappedFile> weight_data;
};

struct Rereadable;

struct Source {
  /// The metadata of the model, of its graph, and of each input and output.
  Fields model_fields;
  Fields graph_fields;
  std::map<std::string, Fields> notes;
  std::set<DType> weight_dtypes;
  std::shared_ptr<const Labels> labels;  ///< Null if the inputs and outputs are all numbers.
  /// Whether it is a saved program that was compiled with `Options::unread_padding`.
  bool has_unread_padding = false;
  /// A `.supple` file does not keep these. The files are held only if there are optional inputs.
  std::optional<Description> description;
  std::shared_ptr<const TensorLoader> files;

  /// If the caller sets the first, the second is set where the file allows calls that the graph
  /// does not take. If the file leaves out an input's rank, the graph is then empty.
  bool may_reread = false;
  std::shared_ptr<const Rereadable> rereadable;

  /// If the caller sets this, nodes may be kept for a file of that opset, and the rest is filled
  /// in.
  std::optional<int64_t> new_opset;
  int64_t ir_version = 0;
  std::map<std::string, int64_t> domains;  ///< The opset of each but the standard one.
  Fields functions;                        ///< Set if a kept node calls one.
  std::map<std::shared_ptr<const HostFunction>, KeptNode> kept;
  /// The type, as the file states it, of each input and output that Supple knows less of.
  std::map<std::string, Fields> stated_types;
  std::unordered_set<std::string> names;  ///< Of all the file's values.
};

}  // namespace supple::onnx

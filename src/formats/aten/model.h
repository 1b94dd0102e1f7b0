// An ATen graph as `torch.export` serialises it. Captured graphs come in the same JSON.
#pragma once

#include <map>
#include <memory>

#include "formats/aten/formula.h"
#include "ir/type.h"

namespace supple::aten {

struct GraphSpec;

/// How far a graph relies on its inputs lying in memory just as they did when it was captured.
enum class StorageUse : std::uint8_t { none, strides, offsets };

struct TensorMeta {
  std::optional<DType> dtype;  ///< None for a dtype or a layout that Supple lacks.
  std::vector<Formula> sizes;
  std::vector<Formula> strides;
  /// The strides when it was captured. It is short if some are not known.
  std::vector<int64_t> stride_hints;
  Formula offset;
  Device device;
};

struct Argument {
  enum class Kind : std::uint8_t { none, tensor, number, list, text, dtype, device, graph, other };

  Kind kind = Kind::none;
  std::string text;  ///< A string, or the name of a tensor or a symbolic number.
  Formula number;
  std::vector<Argument> items;
  std::optional<DType> dtype;  ///< Also that of a symbolic number.
  std::shared_ptr<const GraphSpec> graph;
};

struct NamedArgument {
  std::string name;
  Argument value;
};

struct NodeSpec {
  std::string name;
  std::string target;  ///< Such as "aten.add.Tensor".
  std::vector<NamedArgument> arguments;
  std::vector<Argument> results;  ///< With the items of a list in its place.
  std::string origin;             ///< The user's file and line, if known.
  // What a capture adds, for ops that the importer may not know.
  std::vector<std::string> writes;  ///< The arguments that it changes in place.
  bool may_alias = false;           ///< Its results may share memory with its first argument.
  bool needs_host = false;
};

struct GraphSpec {
  std::vector<Argument> inputs;
  std::vector<NodeSpec> nodes;
  std::vector<Argument> outputs;
  std::map<std::string, TensorMeta, std::less<>> tensors;
};

/// A condition on the inputs' sizes, and how the archive spells it.
struct Guard {
  Formula condition;
  std::string code;
};

/// How an input must lie in memory, where the traced function could tell.
struct FixedLayout {
  /// Each takes in those before it. The last extends to the strides of axes of size 1.
  enum class Need : std::uint8_t { nothing, no_overlap, no_gaps, same_strides };

  std::string input;
  Axes order;  ///< Outermost first.
  Need need = Need::nothing;
  bool has_no_offset = false;
  bool is_negated =
      false;  ///< It must not lie so: the graph tells the calls that another declines.
};

struct Model {
  GraphSpec graph;
  /// For each input that an archive stores, the name that it is stored under.
  std::map<std::string, std::string> stored_inputs;
  /// For each output that is a new value for an input or a buffer, and no result, that one's name.
  std::vector<std::string> mutations;
  /// The least and the most that each symbol may be, where the model limits it.
  std::map<std::string, sym::Range> ranges;
  std::vector<Guard> guards;
  std::vector<FixedLayout> fixed_layouts;
  /// The inputs that are parts of quantised weights, by name.
  std::vector<std::string> weight_parts;
};

/// An entry in an archive's table of weights or constants.
struct StoredTensor {
  std::string file;
  TensorMeta meta;
  bool is_pickled = false;
};

Model read_model(std::string_view json);
std::map<std::string, StoredTensor> read_stored_tensors(std::string_view json);

}  // namespace supple::aten

// The names that a graph's nodes can see, and the import of those nodes.
#pragma once

#include <map>
#include <unordered_map>

#include "formats/onnx/guesses.h"
#include "formats/onnx/tensors.h"
#include "ops/regions.h"

namespace supple::onnx {

struct NarrowType;

/// What a name stands for: a tensor, a sequence, or an optional that holds nothing.
struct Datum {
  Datum(Value given = {}, const NarrowType* type = nullptr) : value(given), narrow(type) {}
  explicit Datum(Values sequence) : items(std::move(sequence)) {}

  Value value;                  ///< A tensor, or a list of the pieces of one.
  std::optional<Values> items;  ///< A sequence whose length is the same in every call.
  bool is_opaque = false;       ///< Then `value` only stands in for something of an unknown type.
  const NarrowType* narrow = nullptr;  ///< Set if `value` holds a type that Supple lacks.

  [[nodiscard]] bool is_sequence() const { return items || (value && value.type().is_list()); }
  /// Throws if it is no sequence, or if its length is not fixed.
  [[nodiscard]] Values sequence() const;
  /// Throws if it is no tensor of one of Supple's dtypes.
  [[nodiscard]] Value tensor() const;
};

enum class Sign : std::uint8_t { any, nonnegative };

class Keeper;

/// What earlier tries at building a loop have shown. A loop is built again when a size turns out to
/// change, so one that learnt it anew each time would take time exponential in its depth.
struct LoopNotes {
  std::vector<std::pair<size_t, int64_t>> changing;  ///< Carried values, and their axes.
  /// Of the loops inside, by their body and by which of its uses they are.
  std::map<std::pair<const GraphProto*, int>, std::unique_ptr<LoopNotes>> inner;
  std::map<const GraphProto*, int> uses;  ///< So far in this try.
};

/// What all the scopes of one import share.
struct Session {
  const Model& model;
  TensorLoader& tensors;
  Guesser& guesser;
  Keeper* keeper = nullptr;   ///< Set when the graph is to be written as ONNX again.
  bool may_keep = false;      ///< Whether the node in hand can be kept if its converter throws.
  bool only_types = false;    ///< Whether its nodes and checks will be dropped.
  size_t nodes_read = 0;      ///< Those of a function or an unrolled loop count at each use.
  LoopNotes* loop = nullptr;  ///< Of the innermost loop that is being built.
  /// For an input that one branch alone reads, the shape that its sizes' names give it there.
  std::unordered_map<Value, Shape> shapes_in_branch;
  /// Of the caches of GroupQueryAttention, by its rows' lengths and then by its sizes.
  std::unordered_map<Value, std::map<Shape, Expr>> changed_places;
};

class Scope {
 public:
  Scope(Session& session, Graph& graph);

  [[nodiscard]] Session& session() const { return session_; }
  [[nodiscard]] Graph& graph() const { return graph_; }
  [[nodiscard]] int64_t opset() const { return opset_; }

  void define(std::string_view name, Datum datum);
  /// Adds the graph's initializers and nodes, and returns its outputs. Its inputs must be defined.
  std::vector<Datum> add(const GraphProto& proto);
  /// The same for a subgraph, which also sees this scope's names. Its nodes go in `region`, if
  /// there is one.
  std::vector<Datum> inline_graph(const GraphProto& proto, std::span<const Datum> arguments,
                                  ops::RegionBuilder* region = nullptr);

  /// The node in hand, for messages.
  [[nodiscard]] const std::string& place() const { return place_; }
  /// Whether a node whose rank is in question had better throw, and so be kept as it is.
  [[nodiscard]] bool avoids_guesses() const { return session_.may_keep || session_.only_types; }
  /// As `Guesser::answer`. Throws if the node is better kept.
  [[nodiscard]] bool guess(const Question& question, const std::string& doubt) const;

  /// The elements of an integer tensor. Those that depend on data are read in each call.
  Shape sizes_in(Value value, Sign sign);

 private:
  Scope(Scope& caller, Graph& graph);

  Datum find(std::string_view name);
  std::vector<Datum> inputs_of(const NodeProto& node);
  void add_node(const NodeProto& node);
  std::vector<Datum> convert(const NodeProto& node, std::vector<Datum> inputs);
  std::vector<Datum> convert_or_keep(const NodeProto& node, std::vector<Datum> inputs);
  /// The types of the node's outputs, from converting it in a graph that is then dropped.
  std::vector<std::optional<Type>> infer_types(const NodeProto& node);
  std::vector<Datum> call_function(const FunctionProto& function, const NodeProto& node,
                                   std::span<const Datum> arguments);
  /// The node with the caller's attributes in place of its references to them.
  [[nodiscard]] NodeProto resolved(NodeProto node) const;
  void at(const std::string& place, FunctionRef<void()> work);

  Session& session_;
  Graph& graph_;
  int64_t opset_;
  int depth_ = 0;
  std::string place_;
  Scope* outer_ = nullptr;  ///< Of a subgraph.
  ops::RegionBuilder* region_ = nullptr;
  std::span<const AttributeProto> attributes_;  ///< Of the function that it is in.
  std::unordered_map<std::string_view, Datum> data_;
  std::unordered_map<Value, Shape> read_sizes_;
};

}  // namespace supple::onnx

// The graph: pure nodes in order, typed as they are added, with the checks that their types need.
#pragma once

#include <memory>
#include <ranges>
#include <string>
#include <unordered_set>
#include <vector>

#include "ir/attributes.h"
#include "ir/op.h"
#include "sym/constraint.h"

namespace supple {

class Graph;
struct Node;

/// One result of a node. The default value stands for an absent optional operand.
class Value {
 public:
  Value() = default;
  Value(const Node& node, size_t result = 0) : node_(&node), result_(result) {}

  explicit operator bool() const { return node_ != nullptr; }
  [[nodiscard]] const Node& node() const { return *node_; }
  [[nodiscard]] size_t result() const { return result_; }
  [[nodiscard]] Op op() const;
  [[nodiscard]] Value operand(size_t position) const;
  [[nodiscard]] const Attributes& attributes() const;
  [[nodiscard]] const Type& type() const;
  [[nodiscard]] DType dtype() const { return type().dtype; }
  [[nodiscard]] const Shape& shape() const { return type().shape; }
  [[nodiscard]] int64_t rank() const { return type().rank(); }
  /// The graph that holds the node, for adding more to it.
  [[nodiscard]] Graph& graph() const;
  bool operator==(const Value&) const = default;

 private:
  const Node* node_ = nullptr;
  size_t result_ = 0;
};

using Values = std::vector<Value>;
using Region = std::shared_ptr<const Graph>;

struct Node {
  Op op = Op::input;
  Values operands;  ///< As many as the op's row names, absent ones included.
  Attributes attributes;
  std::vector<Region> regions;
  std::vector<Type> types;  ///< One for each result.
  std::string origin;       ///< Where in the user's model it came from.
  size_t position = 0;      ///< In its graph.
  Graph* graph = nullptr;

  [[nodiscard]] Values results() const;
};

inline Op Value::op() const { return node_->op; }
inline Value Value::operand(size_t position) const { return node_->operands[position]; }
inline const Attributes& Value::attributes() const { return node_->attributes; }
inline const Type& Value::type() const { return node_->types[result_]; }
inline Graph& Value::graph() const { return *node_->graph; }

struct Input {
  std::string name;
  /// The type as the model states it. The value's own type has been simplified by the checks.
  Type declared;
  /// For an integer scalar, the symbol that takes its value.
  std::optional<Expr> symbol;
  Value value;
};

struct Output {
  std::string name;
  Value value;
};

class Graph {
 public:
  /// A graph with sizes of its own.
  Graph();
  Graph(Graph&& other) noexcept;
  Graph& operator=(Graph&& other) noexcept;
  ~Graph();

  /// A graph with no nodes that shares this one's sizes and checks: where a pass starts.
  [[nodiscard]] Graph successor() const;
  /// An empty region for a node of this graph. It may never run, so its checks teach nothing.
  [[nodiscard]] Graph new_region() const;

  Value add_input(std::string name, Type type);
  /// Infers the node's types, and throws if the op cannot take these operands.
  const Node& add(Op op, Values operands, Attributes attributes = {},
                  std::vector<Region> regions = {});
  void add_output(std::string name, Value value);

  /// Proves the constraint, or else records a check for each call and assumes it from here on.
  /// Throws `reason()` if it can never hold. A check on a size that depends on data is made too
  /// late for earlier nodes to rely on, so it is not assumed.
  void require(sym::Constraint constraint, FunctionRef<std::string()> reason);
  /// Sets the origin of the nodes and checks that follow.
  void set_origin(std::string origin) { origin_ = std::move(origin); }

  /// Drops the nodes that no output needs. Inputs, effects and checks stay.
  void prune();

  [[nodiscard]] auto nodes() const {
    return nodes_ | std::views::transform([](const auto& node) -> const Node& { return *node; });
  }
  [[nodiscard]] const std::vector<Input>& inputs() const { return inputs_; }
  [[nodiscard]] const std::vector<Output>& outputs() const { return outputs_; }
  /// In the order in which they must be tested: each may rely on those before it.
  [[nodiscard]] const std::vector<sym::Check>& checks() const { return checks_; }
  [[nodiscard]] sym::Context& sizes() const { return *sizes_; }
  [[nodiscard]] bool is_region() const { return is_region_; }
  /// Whether the inputs give a value to each symbol in `size`.
  [[nodiscard]] bool is_known_at_entry(Expr size) const;
  /// A symbol for a size that depends on data, named as no other is.
  [[nodiscard]] Expr new_symbol() const;

 private:
  Graph(std::shared_ptr<sym::Context> sizes, bool is_region);
  const Node& append(std::unique_ptr<Node> node);

  std::shared_ptr<sym::Context> sizes_;
  bool is_region_ = false;
  std::vector<std::unique_ptr<Node>> nodes_;
  std::vector<Input> inputs_;
  std::unordered_set<std::string> input_names_;
  std::vector<Output> outputs_;
  std::vector<sym::Check> checks_;
  std::unordered_set<Expr> entry_symbols_;
  std::string origin_;
  std::optional<Op> adding_;  ///< The op whose types are being inferred, for the text of checks.
};

/// How many operands and outputs read each node's results, by the node's position.
std::vector<int> count_uses(const Graph& graph);

/// The one node that reads each node's results, by position; null if there are more or none, or if
/// a result is an output.
std::vector<const Node*> only_readers(const Graph& graph);

/// The symbols that the node gives values to, if no input or earlier node has.
std::vector<Expr> symbols_bound_by(const Node& node);

/// The node's origin and op, to start an error message.
std::string place_of(const Node& node);

/// Throws if a graph of so many nodes is past the limit.
void check_node_count(size_t count);

/// Whether the node runs between blocks of kernels, and not in one.
inline bool is_barrier(const Node& node) {
  return has_trait(node.op, trait::effect) || !node.regions.empty();
}

/// If the op takes attention's four masks, the position of the first among its operands.
inline std::optional<size_t> first_mask(Op op) {
  if (op == Op::mask_peaks) return 0;
  const bool attends =
      op == Op::attention || op == Op::ragged_attention || op == Op::attention_gradients;
  return attends ? std::optional(3) : std::nullopt;
}

/// Whether the node is a convolution with one filter for each channel.
inline bool is_depthwise(const Node& node) {
  const int64_t groups = node.attributes.groups;
  return node.op == Op::convolve && groups > 1 && node.operands[0].shape().back() == groups &&
         node.types[0].shape.back() == groups;
}

}  // namespace supple

template <>
struct std::hash<supple::Value> {
  std::size_t operator()(supple::Value value) const {
    return value ? supple::hash_combine(value.node().position + 1, value.result()) : 0;
  }
};

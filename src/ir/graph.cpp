#include "ir/graph.h"

#include <algorithm>

#include "base/interrupt.h"
#include "ir/infer.h"
#include "sym/context.h"

namespace supple {
namespace {

void simplify_sizes(Shape& shape) {
  for (Expr& size : shape) size = sym::simplify(size);
}

std::string place_of(const std::string& origin, std::optional<Op> op) {
  if (!op) return origin;
  return origin.empty() ? std::string(to_string(*op)) : strformat("{}: {}", origin, *op);
}

/// Whether the node must stay even if nothing reads it: it has an effect, or may bind sizes.
bool is_anchored(const Node& node) {
  return has_trait(node.op, trait::effect) || !node.attributes.results.empty();
}

}  // namespace

Values Node::results() const {
  Values values;
  for (size_t result = 0; result < types.size(); ++result) values.emplace_back(*this, result);
  return values;
}

Graph::Graph() : Graph(std::make_shared<sym::Context>(), false) {}
Graph::Graph(std::shared_ptr<sym::Context> sizes, bool is_region)
    : sizes_(std::move(sizes)), is_region_(is_region) {}
Graph::Graph(Graph&& other) noexcept { *this = std::move(other); }
Graph::~Graph() = default;

Graph& Graph::operator=(Graph&& other) noexcept {
  sizes_ = std::move(other.sizes_);
  is_region_ = other.is_region_;
  nodes_ = std::move(other.nodes_);
  inputs_ = std::move(other.inputs_);
  input_names_ = std::move(other.input_names_);
  outputs_ = std::move(other.outputs_);
  checks_ = std::move(other.checks_);
  entry_symbols_ = std::move(other.entry_symbols_);
  origin_ = std::move(other.origin_);
  for (const auto& node : nodes_) node->graph = this;
  return *this;
}

Graph Graph::successor() const {
  Graph graph(sizes_, is_region_);
  graph.checks_ = checks_;
  return graph;
}

Graph Graph::new_region() const { return {sizes_, true}; }

void check_node_count(size_t count) {
  constexpr size_t max_nodes = 1 << 22;
  if (count > max_nodes) fail("the graph has more than {} nodes", max_nodes);
}

const Node& Graph::append(std::unique_ptr<Node> node) {
  check_node_count(nodes_.size() + 1);
  check_interrupt();
  for (Type& type : node->types) {
    if (type.shape.size() > max_rank) fail("{} has more than {} axes", type, max_rank);
    simplify_sizes(type.shape);
    type.length = sym::simplify(type.length);
  }
  node->origin = origin_;
  node->position = nodes_.size();
  node->graph = this;
  return *nodes_.emplace_back(std::move(node));
}

Value Graph::add_input(std::string name, Type type) {
  if (!input_names_.insert(name).second) fail("two inputs are named {}", quote(name));
  if (std::ranges::any_of(type.shape, [](Expr size) { return size.range().high < 0; })) {
    fail("input {} has a negative size: {}", quote(name), type);
  }
  std::optional<Expr> symbol;
  if (!is_region_ && type == scalar_type(DType::i64)) symbol = sizes_->symbol(name, {});
  entry_symbols_.insert(type.shape.begin(), type.shape.end());
  if (symbol) entry_symbols_.insert(*symbol);
  const Value value = append(std::make_unique<Node>(Node{.op = Op::input, .types = {type}}));
  inputs_.push_back({std::move(name), std::move(type), symbol, value});
  return value;
}

const Node& Graph::add(Op op, Values operands, Attributes attributes, std::vector<Region> regions) {
  for (const Value operand : operands) SUPPLE_ASSERT(!operand || &operand.graph() == this);
  auto node = std::unique_ptr<Node>(new Node{.op = op,
                                             .operands = std::move(operands),
                                             .attributes = std::move(attributes),
                                             .regions = std::move(regions),
                                             .graph = this});
  for_each_size(node->attributes, [](Expr& size) { size = sym::simplify(size); });
  return at_place([&] { return to_string(op); },
                  [&]() -> const Node& {
                    adding_ = op;
                    infer_types(*node);
                    adding_.reset();
                    return append(std::move(node));
                  });
}

void Graph::add_output(std::string name, Value value) {
  SUPPLE_ASSERT(value && &value.graph() == this);
  outputs_.push_back({std::move(name), value});
}

void Graph::require(sym::Constraint constraint, FunctionRef<std::string()> reason) {
  if (constraint.lhs == constraint.rhs) return;
  constraint = sym::simplify(constraint);
  // Each pass meets the same checks again, and a proof takes longest when it fails.
  if (std::ranges::count(checks_, constraint, &sym::Check::constraint) > 0) return;
  if (sym::provably_holds(constraint)) return;
  if (sym::provably_fails(constraint)) {
    const bool is_order = constraint.relation == sym::Relation::at_most;
    fail("{}: {} {} {}", reason(), constraint.lhs, is_order ? ">" : "!=", constraint.rhs);
  }
  const std::string place = place_of(origin_, adding_);
  checks_.push_back({constraint, place.empty() ? reason() : place + ": " + reason()});
  if (is_region_ || constraint.relation == sym::Relation::expands) return;
  if (is_known_at_entry(constraint.lhs) && is_known_at_entry(constraint.rhs))
    sym::assume(constraint);
}

bool Graph::is_known_at_entry(Expr size) const {
  return std::ranges::all_of(sym::symbols_in(size),
                             [&](Expr symbol) { return entry_symbols_.contains(symbol); });
}

Expr Graph::new_symbol() const { return sizes_->new_symbol(); }

void Graph::prune() {
  std::vector<bool> needed(nodes_.size());
  for (const Output& output : outputs_) needed[output.value.node().position] = true;
  for (const Input& input : inputs_) needed[input.value.node().position] = true;
  for (const Node& node : nodes() | std::views::reverse) {
    if (is_anchored(node)) needed[node.position] = true;
    for (const Value operand : node.operands) {
      if (operand && needed[node.position]) needed[operand.node().position] = true;
    }
  }
  std::erase_if(nodes_, [&](const auto& node) { return !needed[node->position]; });
  for (size_t position = 0; position < nodes_.size(); ++position) {
    nodes_[position]->position = position;
  }
}

std::vector<int> count_uses(const Graph& graph) {
  std::vector<int> uses(graph.nodes().size());
  for (const Output& output : graph.outputs()) ++uses[output.value.node().position];
  for (const Node& node : graph.nodes()) {
    for (const Value operand : node.operands) {
      if (operand) ++uses[operand.node().position];
    }
  }
  return uses;
}

std::vector<const Node*> only_readers(const Graph& graph) {
  const std::vector<int> uses = count_uses(graph);
  std::vector<const Node*> readers(uses.size());
  for (const Node& node : graph.nodes()) {
    for (const Value operand : node.operands) {
      if (operand && uses[operand.node().position] == 1) readers[operand.node().position] = &node;
    }
  }
  return readers;
}

std::vector<Expr> symbols_bound_by(const Node& node) {
  std::vector<Expr> symbols;
  if (!is_anchored(node)) return symbols;
  for_each_size(node.attributes, [&](Expr size) {
    if (size.kind() == sym::Kind::symbol) symbols.push_back(size);
  });
  return symbols;
}

std::string place_of(const Node& node) { return place_of(node.origin, node.op); }

}  // namespace supple

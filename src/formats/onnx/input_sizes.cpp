#include "formats/onnx/input_sizes.h"

#include <map>
#include <numeric>
#include <set>

#include "sym/context.h"

namespace supple::onnx {
namespace {

/// Sets of symbols that must be equal or broadcast together.
class Alignments {
 public:
  explicit Alignments(const Graph& graph) : leaders_(graph.sizes().symbol_count()) {
    std::iota(leaders_.begin(), leaders_.end(), 0);
    add(graph);
  }

  /// The number of the symbol that stands for the set of this one.
  int64_t leader(Expr symbol) {
    int64_t number = symbol.node().number;
    while (leaders_[number] != number) number = leaders_[number] = leaders_[leaders_[number]];
    return number;
  }

 private:
  /// Puts the symbols that a size may simply be in the set of the first that is found.
  void align(Expr size, std::optional<int64_t>& first) {
    if (size.kind() == sym::Kind::symbol) {
      const int64_t own = leader(size);
      first = leaders_[own] = first.value_or(own);
    }
    if (size.kind() != sym::Kind::broadcast && size.kind() != sym::Kind::min) return;
    for (const Expr part : size.node().operands) align(part, first);
  }

  void add(const Graph& graph) {
    for (const sym::Check& check : graph.checks()) {
      if (check.constraint.relation == sym::Relation::at_most) continue;
      std::optional<int64_t> first;
      align(check.constraint.lhs, first);
      align(check.constraint.rhs, first);
    }
    for (const Node& node : graph.nodes()) {
      for (const Region& region : node.regions) add(*region);
    }
  }

  std::vector<int64_t> leaders_;  ///< By the symbol's number.
};

}  // namespace

SizeNames name_sizes(const std::vector<ValueInfo>& inputs, std::span<const Tensor> call,
                     FunctionRef<Graph(const SizeNames&)> import) {
  const auto for_each_axis = [&](auto visit) {
    for (size_t i = 0; i < inputs.size(); ++i) {
      const std::vector<Dimension> shape = inputs[i].shape.value_or(std::vector<Dimension>());
      for (size_t axis = 0; axis < shape.size(); ++axis) visit(i, axis, stated_name(shape[axis]));
    }
  };
  std::set<std::string, std::less<>> taken;
  for_each_axis([&](size_t, size_t, std::string_view stated) { taken.emplace(stated); });
  SizeNames names(inputs.size());
  std::set<std::string_view> used;
  bool is_any_shared = false;
  for_each_axis([&](size_t i, size_t axis, std::string_view stated) {
    const bool is_first = !stated.empty() && used.insert(stated).second;
    is_any_shared = is_any_shared || (!stated.empty() && !is_first);
    std::string name = is_first ? std::string(stated) : strformat("{}_{}", inputs[i].name, axis);
    while (!is_first && !taken.insert(name).second) name += '_';
    names[i].push_back(name);
  });
  if (!is_any_shared) return names;

  std::map<std::string, int64_t> leaders;
  try {
    const Graph graph = import(names);
    Alignments alignments(graph);
    for_each_axis([&](size_t i, size_t axis, std::string_view /*stated*/) {
      const std::string& name = names[i][axis];
      leaders[name] = graph.sizes().has_symbol(name) ? alignments.leader(graph.sizes().symbol(name))
                                                     : -1 - std::ssize(leaders);
    });
  } catch (const Error& error) {
    rethrow_if_internal(error);  // Otherwise the model may need its names to be true.
  }
  std::map<std::tuple<std::string_view, int64_t, int64_t>, std::string> chosen;
  for_each_axis([&](size_t i, size_t axis, std::string_view stated) {
    std::string& name = names[i][axis];
    const int64_t size = call.empty() ? 0 : call[i].shape()[axis];
    if (!stated.empty())
      name = chosen.try_emplace({stated, leaders[name], size}, name).first->second;
  });
  return names;
}

std::set<std::string_view> read_by_one_branch(const GraphProto& graph) {
  std::set<std::string_view> once;
  std::set<std::string_view> others;
  for (const ValueInfo& output : graph.outputs) others.insert(output.name);
  for (const NodeProto& node : graph.nodes) {
    others.insert(node.inputs.begin(), node.inputs.end());
    for (const AttributeProto& attribute : node.attributes) {
      if (!attribute.graph) continue;
      for (const std::string_view name : attribute.graph->captures) {
        if (node.op_type != "If" || !once.insert(name).second) others.insert(name);
      }
    }
  }
  std::erase_if(once, [&](std::string_view name) { return others.contains(name); });
  return once;
}

}  // namespace supple::onnx

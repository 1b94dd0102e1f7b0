#include "formats/onnx/input_sizes.h"

#include <map>
#include <set>

namespace supple::onnx {
namespace {

/// Sets of symbols, by name, that must be equal or broadcast together.
class Alignments {
 public:
  explicit Alignments(const Graph& graph) { add(graph); }

  [[nodiscard]] std::string leader(std::string name) const {
    for (auto next = leaders_.find(name); next != leaders_.end(); next = leaders_.find(name))
      name = next->second;
    return name;
  }

 private:
  /// The symbols that a size may simply be.
  static void collect(Expr size, std::vector<std::string>& names) {
    if (size.kind() == sym::Kind::symbol) names.push_back(size.node().name);
    if (size.kind() != sym::Kind::broadcast && size.kind() != sym::Kind::min) return;
    for (const Expr part : size.node().operands) collect(part, names);
  }

  void add(const Graph& graph) {
    for (const sym::Check& check : graph.checks()) {
      if (check.constraint.relation == sym::Relation::at_most) continue;
      std::vector<std::string> names;
      collect(check.constraint.lhs, names);
      collect(check.constraint.rhs, names);
      for (const std::string& name : names) {
        if (leader(name) != leader(names[0])) leaders_[leader(name)] = leader(names[0]);
      }
    }
    for (const Node& node : graph.nodes()) {
      for (const Region& region : node.regions) add(*region);
    }
  }

  std::map<std::string, std::string> leaders_;
};

std::string_view stated_name(const Dimension& size) {
  return size.value >= 0 || size.name == "?" ? "" : size.name;
}

}  // namespace

SizeNames name_sizes(const std::vector<ValueInfo>& inputs,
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

  std::optional<Alignments> alignments;
  try {
    alignments.emplace(import(names));
  } catch (const Error&) {
    alignments.reset();  // The model may need its names to be true.
  }
  std::map<std::pair<std::string_view, std::string>, std::string> chosen;
  for_each_axis([&](size_t i, size_t axis, std::string_view stated) {
    std::string& name = names[i][axis];
    if (!stated.empty())
      name = chosen.try_emplace({stated, alignments ? alignments->leader(name) : ""}, name)
                 .first->second;
  });
  return names;
}

}  // namespace supple::onnx

// The tree ensembles of `ai.onnx.ml`.
#include <algorithm>
#include <array>
#include <cmath>
#include <unordered_map>

#include "formats/onnx/classical.h"
#include "formats/onnx/forest_tables.h"

namespace supple::onnx {
namespace {

using namespace ops;

/// With their numbers in `TreeEnsemble`.
enum class Aggregate : std::uint8_t { average, sum, min, max };

/// The elements of the tensor `name`, or else of the list `list_name`.
std::vector<double> numbers_in(OnnxCall& call, std::string_view name,
                               std::string_view list_name = {}) {
  const std::vector<float> listed = floats_in(call, list_name);
  const std::optional<Tensor> tensor = call.tensor(name);
  if (!tensor || tensor->element_count() == 0) return {listed.begin(), listed.end()};
  const Tensor wide = converted(*tensor, DType::f64);
  return {wide.data<double>(), wide.data<double>() + wide.element_count()};
}

std::vector<double> list_or_tensor(OnnxCall& call, const std::string& name) {
  return numbers_in(call, name + "_as_tensor", name);
}

/// Lists that have one entry each for the same things.
class Columns {
 public:
  Columns(OnnxCall& call, std::string first)
      : call_(call),
        first_(std::move(first)),
        size_(call.integers(first_).value_or(Axes()).size()) {}

  [[nodiscard]] size_t size() const { return size_; }

  template <class Item>
  [[nodiscard]] std::vector<Item> checked(std::vector<Item> items, std::string_view name) const {
    if (items.size() != size_)
      fail("{} has {} entries, but {} has {}", quote(name), items.size(), quote(first_), size_);
    return items;
  }
  [[nodiscard]] Axes integers(std::string_view name) const {
    return checked(call_.integers(name).value_or(Axes()), name);
  }
  /// Zeros if it is missing.
  [[nodiscard]] Axes flags(std::string_view name) const {
    return call_.integers(name).value_or(Axes()).empty() ? Axes(size_) : integers(name);
  }

 private:
  OnnxCall& call_;
  std::string first_;
  size_t size_;
};

/// The positions of nodes that are named by their tree and their id in it.
class NodeFinder {
 public:
  NodeFinder(const Axes& trees, const Axes& ids) : trees_(trees), ids_(ids) {
    for (size_t i = 0; i < trees.size(); ++i) {
      const auto [start, is_new] = starts_.try_emplace(trees[i], i);
      if (is_new) roots.push_back(i);
      if (!std::cmp_equal(i - start->second, ids[i]) &&
          !others_.try_emplace({trees[i], ids[i]}, i).second)
        fail("tree {} has two nodes {}", trees[i], ids[i]);
    }
  }

  [[nodiscard]] size_t find(int64_t tree, int64_t id) const {
    if (const auto start = starts_.find(tree); start != starts_.end()) {
      const size_t usual = start->second + static_cast<size_t>(id);
      if (usual < ids_.size() && trees_[usual] == tree && ids_[usual] == id) return usual;
    }
    const auto found = others_.find({tree, id});
    if (found == others_.end()) fail("tree {} has no node {}", tree, id);
    return found->second;
  }

  std::vector<size_t> roots;  ///< The first node of each tree.

 private:
  const Axes& trees_;
  const Axes& ids_;
  std::unordered_map<int64_t, size_t> starts_;
  /// The nodes whose ids are not their distances from their roots in the list.
  std::map<std::pair<int64_t, int64_t>, size_t> others_;
};

Forest::Test test_named(std::string_view mode) {
  constexpr std::array<std::string_view, 6> names = {"BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE",
                                                     "BRANCH_GT",  "BRANCH_EQ", "BRANCH_NEQ"};
  const auto* found = std::ranges::find(names, mode);
  if (found == names.end()) fail("the mode {} is not LEAF or one of {}", quote(mode), join(names));
  return static_cast<Forest::Test>(found - names.begin());
}

/// Reads the classifier's or the regressor's lists. Those of its weights start with `prefix`.
/// `leaf_trees` receives the id of each leaf's tree.
Forest listed_forest(OnnxCall& call, const std::string& prefix, int64_t targets, Axes& leaf_trees) {
  call.attribute("nodes_hitrates");
  call.attribute("nodes_hitrates_as_tensor");
  const Columns nodes(call, "nodes_treeids");
  const Axes trees = nodes.integers("nodes_treeids");
  const Axes ids = nodes.integers("nodes_nodeids");
  const Axes features = nodes.integers("nodes_featureids");
  const Axes passed = nodes.integers("nodes_truenodeids");
  const Axes failed = nodes.integers("nodes_falsenodeids");
  const Axes nan_passes = nodes.flags("nodes_missing_value_tracks_true");
  const AttributeProto* listed = call.attribute("nodes_modes");
  const auto modes = nodes.checked(
      listed != nullptr ? listed->texts : std::vector<std::string_view>(), "nodes_modes");
  Forest forest{.numbers = nodes.checked(list_or_tensor(call, "nodes_values"), "nodes_values"),
                .target_count = targets};

  std::vector<Forest::Link> links;
  for (size_t i = 0; i < nodes.size(); ++i) {
    const bool is_leaf = modes[i] == "LEAF";
    const int64_t leaves = std::ssize(leaf_trees);
    links.push_back({is_leaf ? leaves : std::ssize(links) - leaves, is_leaf});
    if (is_leaf) leaf_trees.push_back(trees[i]);
  }
  forest.leaf_count = std::ssize(leaf_trees);
  const NodeFinder finder(trees, ids);
  for (const size_t root : finder.roots) forest.roots.push_back(links[root]);
  for (size_t i = 0; i < nodes.size(); ++i) {
    if (links[i].is_leaf) continue;
    forest.forks.push_back({features[i], test_named(modes[i]), nan_passes[i] != 0, i, 1,
                            links[finder.find(trees[i], passed[i])],
                            links[finder.find(trees[i], failed[i])]});
  }

  const Columns weights(call, prefix + "_ids");
  const Axes weight_targets = weights.integers(prefix + "_ids");
  const Axes weight_trees = weights.integers(prefix + "_treeids");
  const Axes weight_nodes = weights.integers(prefix + "_nodeids");
  const std::string name = prefix + "_weights";
  const std::vector<double> amounts = weights.checked(list_or_tensor(call, name), name);
  for (size_t i = 0; i < weights.size(); ++i) {
    if (weight_targets[i] < 0 || weight_targets[i] >= targets)
      fail("a leaf has a weight for {} {} of {}", prefix, weight_targets[i], targets);
    // Some exporters give forks weights too, which mean nothing.
    if (const Forest::Link link = links[finder.find(weight_trees[i], weight_nodes[i])];
        link.is_leaf)
      forest.weights.push_back({link.position, weight_targets[i], amounts[i]});
  }
  return forest;
}

/// A target that no leaf names gets 0.
Value aggregated(Value x, Forest forest, Aggregate how) {
  const int64_t trees = std::ssize(forest.roots);
  if (how == Aggregate::min || how == Aggregate::max) {
    const bool is_min = how == Aggregate::min;
    const Value best = apply_forest(is_min ? Op::trees_min : Op::trees_max, x, std::move(forest));
    return where(eq(best, is_min ? HUGE_VAL : -HUGE_VAL), 0, best);
  }
  const Value total = apply_forest(Op::trees_sum, x, std::move(forest));
  return how == Aggregate::average ? total / trees : total;
}

Value plus_base(Value scores, const std::vector<double>& base) {
  if (base.empty()) return scores;
  if (scores.shape()[1] != std::ssize(base))
    fail("it has {} base values for {} scores", base.size(), scores.shape()[1]);
  return scores + constant_vector(scores.graph(), base, scores.dtype());
}

Value tree_regressor(OnnxCall& call) {
  const std::initializer_list<std::string_view> names = {"SUM", "AVERAGE", "MIN", "MAX"};
  constexpr std::array ways = {Aggregate::sum, Aggregate::average, Aggregate::min, Aggregate::max};
  const Aggregate how =
      ways.at(std::ranges::find(names, call.choice("aggregate_function", names)) - names.begin());
  Axes leaf_trees;
  const Value scores =
      aggregated(feature_rows(call, working_dtype(call)),
                 listed_forest(call, "target", call.count("n_targets"), leaf_trees), how);
  const Value total = plus_base(scores, list_or_tensor(call, "base_values"));
  return cast(transformed(total, post_transform_in(call)), DType::f32);
}

/// For each class, whether some tree has a weight for it in every leaf.
std::vector<bool> always_scored(const Forest& forest, const Axes& leaf_trees) {
  std::unordered_map<int64_t, int64_t> leaves;  // By tree.
  for (const int64_t tree : leaf_trees) ++leaves[tree];
  std::vector<std::array<int64_t, 3>> listed;
  for (const Forest::Weight& weight : forest.weights)
    listed.push_back({weight.target, leaf_trees[weight.leaf], weight.leaf});
  std::ranges::sort(listed);
  listed.erase(std::ranges::unique(listed).begin(), listed.end());
  std::vector<bool> scored(forest.target_count);
  for (size_t i = 0, start = 0; i < listed.size(); ++i) {
    const auto [target, tree, leaf] = listed[i];
    if (target != listed[start][0] || tree != listed[start][1]) start = i;
    if (std::cmp_equal(i + 1 - start, leaves[tree])) scored[target] = true;
  }
  return scored;
}

/// A class that none of a row's leaves names cannot win, unless there are base values.
std::pair<Value, Value> many_classes(Value x, Forest forest, const Axes& leaf_trees,
                                     const std::vector<double>& base) {
  const int64_t classes = forest.target_count;
  const auto is_positive = [](const Forest::Weight& weight) { return weight.amount > 0; };
  if (!base.empty() || std::ranges::all_of(forest.weights, is_positive) ||
      std::ranges::count(always_scored(forest, leaf_trees), false) == 0) {
    const Value scores = plus_base(aggregated(x, std::move(forest), Aggregate::sum), base);
    return {best_column(scores), scores};
  }
  for (const Forest::Weight& weight : std::vector(forest.weights))
    forest.weights.push_back({weight.leaf, classes + weight.target, 1});
  forest.target_count *= 2;
  const Value both = aggregated(x, std::move(forest), Aggregate::sum);
  const Value scores = slice(both, 1, 0, classes);
  return {best_column(where(gt(slice(both, 1, classes, classes), 0), scores, -HUGE_VAL)), scores};
}

/// Exporters give two classes one score, which is the second class's although its id is 0. Under
/// the id 1 it decides the label in the same way, and the first class's score is 0.
std::vector<Datum> one_score(Value x, Forest forest, const std::vector<double>& base,
                             const ClassLabels& labels, PostTransform how) {
  const int64_t id = forest.weights.empty() ? 0 : forest.weights[0].target;
  if (std::ssize(base) > 1 - id)
    fail("{} base values have no agreed meaning where only class {} has weights", base.size(), id);
  const bool is_chance = std::ranges::none_of(
      forest.weights, [](const Forest::Weight& weight) { return weight.amount < 0; });
  forest.target_count = id + 1;
  const Value sums = plus_base(aggregated(x, std::move(forest), Aggregate::sum), base);
  return {labels.at(gt(select(sums, 1, id), is_chance ? 0.5 : 0.0)),
          cast(id == 0 ? both_scores(sums, how, is_chance) : transformed(sums, how), DType::f32)};
}

std::vector<Datum> tree_classifier(OnnxCall& call) {
  const ClassLabels labels(call, "classlabels_int64s");
  const Value x = feature_rows(call, working_dtype(call));
  const PostTransform how = post_transform_in(call);
  std::vector<double> base = list_or_tensor(call, "base_values");
  Axes leaf_trees;
  Forest forest = listed_forest(call, "class", labels.count(), leaf_trees);
  const bool has_one_id =
      std::ranges::adjacent_find(forest.weights, std::not_equal_to(), &Forest::Weight::target) ==
      forest.weights.end();
  if (labels.count() == 2 && has_one_id) return one_score(x, std::move(forest), base, labels, how);
  if (labels.count() == 2 && base.size() == 1) base.push_back(0);
  const auto [winner, scores] = many_classes(x, std::move(forest), leaf_trees, base);
  return {labels.at(winner), cast(transformed(scores, how), DType::f32)};
}

template <class Enum>
Enum numbered_setting(OnnxCall& call, std::string_view name, Enum fallback, Enum last) {
  const int64_t number = call.integer(name, static_cast<int64_t>(fallback));
  if (number < 0 || number > static_cast<int64_t>(last)) fail("there is no {} {}", name, number);
  return static_cast<Enum>(number);
}

Value tree_ensemble(OnnxCall& call) {
  call.attribute("nodes_hitrates");
  const Columns nodes(call, "nodes_featureids");
  const Axes features = nodes.integers("nodes_featureids");
  const Axes passed = nodes.integers("nodes_truenodeids");
  const Axes failed = nodes.integers("nodes_falsenodeids");
  const Axes passes_to_leaf = nodes.integers("nodes_trueleafs");
  const Axes fails_to_leaf = nodes.integers("nodes_falseleafs");
  const Axes nan_passes = nodes.flags("nodes_missing_value_tracks_true");
  const std::vector<double> modes = nodes.checked(numbers_in(call, "nodes_modes"), "nodes_modes");
  Forest forest{.numbers = nodes.checked(numbers_in(call, "nodes_splits"), "nodes_splits"),
                .target_count = call.count("n_targets")};
  const std::vector<double> members = numbers_in(call, "membership_values");
  forest.numbers.insert(forest.numbers.end(), members.begin(), members.end());
  size_t next_member = nodes.size();
  for (size_t i = 0; i < nodes.size(); ++i) {
    if (!(modes[i] >= 0 && modes[i] <= static_cast<int>(Forest::Test::member)))
      fail("there is no mode {}", modes[i]);
    Forest::Fork& fork = forest.forks.emplace_back(
        Forest::Fork{features[i],
                     static_cast<Forest::Test>(static_cast<int>(modes[i])),
                     nan_passes[i] != 0,
                     i,
                     1,
                     {passed[i], passes_to_leaf[i] != 0},
                     {failed[i], fails_to_leaf[i] != 0}});
    if (fork.test != Forest::Test::member) continue;
    if (next_member >= forest.numbers.size()) fail("\"membership_values\" has too few sets");
    fork.first_number = next_member;
    while (next_member < forest.numbers.size() && !std::isnan(forest.numbers[next_member]))
      ++next_member;
    fork.number_count = next_member++ - fork.first_number;
  }
  for (const int64_t root : call.integers("tree_roots").value_or(Axes()))
    forest.roots.push_back({root});

  const Columns leaves(call, "leaf_targetids");
  const std::vector<double> amounts =
      leaves.checked(numbers_in(call, "leaf_weights"), "leaf_weights");
  for (const int64_t target : leaves.integers("leaf_targetids")) {
    forest.weights.push_back({forest.leaf_count, target, amounts[forest.leaf_count]});
    ++forest.leaf_count;
  }
  const Value scores =
      aggregated(feature_rows(call, working_dtype(call)), std::move(forest),
                 numbered_setting(call, "aggregate_function", Aggregate::sum, Aggregate::max));
  const PostTransform how =
      numbered_setting(call, "post_transform", PostTransform::none, PostTransform::probit);
  return cast(transformed(scores, how), call.input(0).dtype());
}

}  // namespace

Converters tree_converters() {
  return {
      {"ai.onnx.ml.TreeEnsemble", tree_ensemble},
      {"ai.onnx.ml.TreeEnsembleClassifier", tree_classifier},
      {"ai.onnx.ml.TreeEnsembleRegressor", tree_regressor},
  };
}

}  // namespace supple::onnx

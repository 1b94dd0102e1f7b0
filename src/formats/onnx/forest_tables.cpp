#include "formats/onnx/forest_tables.h"

#include <algorithm>
#include <cmath>

#include "base/forest.h"
#include "formats/onnx/classical.h"
#include "ir/arithmetic.h"
#include "ops/indexing.h"

namespace supple::onnx {
namespace {

using Link = Forest::Link;
using Test = Forest::Test;

/// LightGBM writes a set of categories as a chain of tests for equality. So many become one test.
constexpr size_t max_merged_tests = 256;

/// The keys from `first` to `last`.
struct KeyInterval {
  int64_t first = 0;
  int64_t last = 0;

  auto operator<=>(const KeyInterval&) const = default;
};

/// A fork as the keys that lead one way. All others lead the other way.
struct KeyTest {
  std::vector<KeyInterval> intervals;
  Link inside;
  Link outside;
};

/// Sorts the intervals, drops empty ones, and joins those that touch.
void tidy_intervals(std::vector<KeyInterval>& intervals) {
  std::erase_if(intervals, [](KeyInterval range) { return range.first > range.last; });
  std::ranges::sort(intervals);
  size_t count = 0;
  for (const KeyInterval range : intervals) {
    if (count > 0 && range.first <= intervals[count - 1].last + 1) {
      intervals[count - 1].last = std::max(intervals[count - 1].last, range.last);
    } else {
      intervals[count++] = range;
    }
  }
  intervals.resize(count);
}

template <class Real>
class NodeWriter {
 public:
  explicit NodeWriter(const Forest& forest) : forest_(forest), built_(forest.forks.size()) {
    for (const Link root : forest.roots) {
      build(root);
      const Subtree tree = subtree_at(root);
      roots.insert(roots.end(), {static_cast<int32_t>(place(tree)), tree.depth});
    }
  }

  std::vector<TreeNode<Real>> nodes;
  std::vector<int32_t> roots;

 private:
  using Word = typename TreeNode<Real>::Word;

  static constexpr int32_t unseen = -2;
  static constexpr int32_t begun = -1;

  /// A node that is yet to be placed. Those below it are in place, so copies of it share them.
  struct Subtree {
    TreeNode<Real> node;
    int32_t depth = unseen;
  };

  [[nodiscard]] KeyTest test_of(const Forest::Fork& head) const {
    constexpr int64_t nan = std::numeric_limits<KeyOf<Real>>::min();
    const auto key_at = [&](size_t i) { return key_of(static_cast<Real>(forest_.numbers[i])); };
    KeyTest test{{}, head.passed, head.failed};
    bool holds_nan = head.nan_passes;
    if (head.test == Test::equal || head.test == Test::member) {
      const Forest::Fork* fork = &head;
      for (size_t merged = 1; fork != nullptr; ++merged) {
        for (size_t i = fork->first_number; i < fork->first_number + fork->number_count; ++i) {
          if (key_at(i) != nan) test.intervals.push_back({key_at(i), key_at(i)});
        }
        holds_nan = holds_nan || fork->nan_passes;
        test.outside = fork->failed;
        fork = merged < max_merged_tests ? next_in_chain(*fork) : nullptr;
      }
    } else if (const int64_t key = key_at(head.first_number); head.test == Test::unequal) {
      std::swap(test.inside, test.outside);
      holds_nan = false;
      if (key != nan) test.intervals = {{key, key}};
    } else if (key != nan) {
      const bool holds_key = head.test == Test::at_most || head.test == Test::above;
      test.intervals = {{nan + 1, holds_key ? key : key - 1}};
      if (head.test == Test::at_least || head.test == Test::above) {
        std::swap(test.inside, test.outside);
        holds_nan = !holds_nan;
      }
    }
    if (holds_nan) test.intervals.push_back({nan, nan});
    tidy_intervals(test.intervals);
    return test;
  }

  /// The fork that a failed test for equality leads to, if it is one more of the same kind.
  [[nodiscard]] const Forest::Fork* next_in_chain(const Forest::Fork& fork) const {
    if (fork.failed.is_leaf) return nullptr;
    const Forest::Fork& next = forest_.forks[fork.failed.position];
    const bool is_alike =
        next.test == Test::equal && next.feature == fork.feature && next.passed == fork.passed;
    return is_alike ? &next : nullptr;
  }

  [[nodiscard]] Subtree subtree_at(Link link) const {
    return link.is_leaf ? Subtree{{.low = static_cast<Word>(link.position)}, 0}
                        : built_[link.position];
  }

  Word place(Subtree tree) {
    if (nodes.size() >= INT32_MAX) fail("it has more than {} nodes", INT32_MAX);
    const auto position = static_cast<Word>(nodes.size());
    if (tree.node.span == 0) tree.node.next = position;
    nodes.push_back(tree.node);
    return position;
  }

  /// A binary search of the intervals.
  Subtree search(int64_t feature, std::span<const KeyInterval> intervals, Subtree inside,
                 Subtree outside) {
    if (intervals.empty()) return outside;
    const auto half = intervals.first((intervals.size() + 1) / 2);
    const Subtree within = half.size() == 1 ? inside : search(feature, half, inside, outside);
    const Subtree beyond = search(feature, intervals.subspan(half.size()), inside, outside);
    const Word next = place(beyond);
    place(within);
    const auto low = static_cast<Word>(half.front().first);
    return {{static_cast<Word>(feature), low, static_cast<Word>(half.back().last) - low + 1, next},
            1 + std::max(within.depth, beyond.depth)};
  }

  /// Builds each fork after those that it leads to. A tree may be as deep as it is large.
  void build(Link root) {
    std::vector<std::pair<int64_t, KeyTest>> path;
    const auto enter = [&](Link link) {
      if (link.is_leaf || built_[link.position].depth >= 0) return false;
      if (built_[link.position].depth == begun) fail("one of its nodes leads back to itself");
      built_[link.position].depth = begun;
      path.emplace_back(link.position, test_of(forest_.forks[link.position]));
      return true;
    };
    for (enter(root); !path.empty();) {
      if (enter(path.back().second.outside) || enter(path.back().second.inside)) continue;
      const auto& [position, test] = path.back();
      built_[position] = search(forest_.forks[position].feature, test.intervals,
                                subtree_at(test.inside), subtree_at(test.outside));
      path.pop_back();
    }
  }

  const Forest& forest_;
  std::vector<Subtree> built_;  ///< For each fork.
};

void check_links(const Forest& forest) {
  const auto check = [&](Link link) {
    const int64_t count = link.is_leaf ? forest.leaf_count : std::ssize(forest.forks);
    if (link.position < 0 || link.position >= count)
      fail("it leads to {} {} of {}", link.is_leaf ? "leaf" : "node", link.position, count);
  };
  std::ranges::for_each(forest.roots, check);
  for (const Forest::Fork& fork : forest.forks) {
    check(fork.passed);
    check(fork.failed);
    if (fork.feature < 0 || fork.feature >= INT32_MAX)
      fail("a node reads feature {}", fork.feature);
  }
  for (const Forest::Weight& weight : forest.weights) {
    if (weight.target < 0 || weight.target >= forest.target_count)
      fail("a leaf has a weight for target {} of {}", weight.target, forest.target_count);
  }
}

/// The columns of `x` that the forks read, which are renumbered if they are few and far between.
Value read_features(Value x, Forest& forest) {
  std::vector<int64_t> used = {0};  // A leaf reads the first.
  for (const Forest::Fork& fork : forest.forks) used.push_back(fork.feature);
  std::ranges::sort(used);
  used.erase(std::ranges::unique(used).begin(), used.end());
  const int64_t width = used.back() + 1;
  x.graph().require({sym::Relation::at_most, width, x.shape()[1]}, [&] {
    return strformat("the trees read feature {}, but are given {}", used.back(), x.type());
  });
  if (width <= 4 * std::ssize(used) + 64) return ops::slice(x, 1, 0, width);
  for (Forest::Fork& fork : forest.forks)
    fork.feature = std::ranges::lower_bound(used, fork.feature) - used.begin();
  return ops::take(x, 1, constant_vector(x.graph(), used, DType::i64));
}

/// The operands `targets`, `weights` and `starts`.
Values leaf_tables(Graph& graph, Forest& forest, Op fold, DType dtype) {
  std::vector<Forest::Weight>& weights = forest.weights;
  // A forest's pure leaves list a 0 for all but one class. A few zeros are better kept, as leaves
  // of one length take no wrong branches.
  const auto is_zero = [](const Forest::Weight& weight) { return weight.amount == 0; };
  if (fold == Op::trees_sum && 2 * std::ranges::count_if(weights, is_zero) >= std::ssize(weights))
    std::erase_if(weights, is_zero);
  std::vector<int32_t> starts(forest.leaf_count + 1);
  if (weights.size() + starts.size() >= INT32_MAX) fail("it has too many weights");
  for (const Forest::Weight& weight : weights) ++starts[weight.leaf + 1];
  const double nothing = as_real(identity_of(combiner_of(fold), dtype));
  for (int64_t leaf = 0; leaf < forest.leaf_count; ++leaf) {
    if (starts[leaf + 1] == 0) weights.push_back({leaf, 0, nothing});
    starts[leaf + 1] = starts[leaf] + std::max(starts[leaf + 1], 1);
  }
  std::vector<int32_t> targets(weights.size());
  std::vector<double> amounts(weights.size());
  std::vector<int32_t> next = starts;
  for (const Forest::Weight& weight : weights) {
    targets[next[weight.leaf]] = static_cast<int32_t>(weight.target);
    amounts[next[weight.leaf]++] = weight.amount;
  }
  const bool are_single = std::ssize(weights) == forest.leaf_count;
  return {constant_vector(graph, targets, DType::i32), constant_vector(graph, amounts, dtype),
          are_single ? Value() : constant_vector(graph, starts, DType::i32)};
}

template <class Real>
Values node_tables(Graph& graph, const Forest& forest, DType words) {
  const NodeWriter<Real> writer(forest);
  const auto table = [&](DType dtype, const Dims& shape, const void* data) {
    return ops::constant(graph, Tensor::borrow(dtype, shape, data).clone());
  };
  return {table(words, {std::ssize(writer.nodes), 4}, writer.nodes.data()),
          table(DType::i32, {std::ssize(forest.roots), 2}, writer.roots.data())};
}

}  // namespace

Value apply_forest(Op fold, Value x, Forest forest) {
  if (forest.roots.empty()) fail("it has no trees");
  check_links(forest);
  Graph& graph = x.graph();
  Values operands = {read_features(x, forest)};
  for (const Value table : x.dtype() == DType::f32 ? node_tables<float>(graph, forest, DType::i32)
                                                   : node_tables<double>(graph, forest, DType::i64))
    operands.push_back(table);
  for (const Value table : leaf_tables(graph, forest, fold, x.dtype())) operands.push_back(table);
  return ops::apply(fold, std::move(operands), {.size = forest.target_count});
}

}  // namespace supple::onnx

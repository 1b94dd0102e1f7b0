// Tree ensembles on a CPU. The operands are rows of features, and the tables of `base/forest.h`.
//
// One walk is a chain of loads that wait for each other, so eight go on side by side: eight rows
// through one tree, or one row through eight trees. Either way a row's weights are folded in the
// order of the trees, so its result does not depend on the rest of its batch.
#include <array>

#include "base/forest.h"
#include "kernels/axis/lines.h"

namespace supple {
namespace {

using axis::Combine;

constexpr int64_t walk_lanes = 8;

/// How many rows a task takes through all the trees.
int64_t rows_per_block(const Invocation& call, int threads) {
  const Operand& x = call.operand(0);
  const int64_t width = size_of(x.dtype);
  // Keys stay in the level-1 cache, unless the trees come from so far away that reuse counts more.
  const int64_t cache = level2_cache_bytes();
  const bool is_large = call.extent(call.operand(1), 0) * 4 * width > cache / 2;
  const int64_t row_bytes = (call.extent(x, 1) + call.extent(call.result(), 1)) * width;
  const int64_t fitting = (is_large ? cache / 4 : 16384) / row_bytes;
  const int64_t share = divide_up(call.extent(x, 0), threads == 1 ? 1 : 2 * threads);
  return round_up(std::max<int64_t>(std::min(fitting, share), 1), walk_lanes);
}

template <class Real>
void write_keys(const Real* __restrict numbers, int64_t count, KeyOf<Real>* __restrict keys) {
  constexpr int64_t run = 8;  // A fixed count lets the compiler use vectors.
  int64_t done = 0;
  for (; done + run <= count; done += run) {
    for (int64_t i = 0; i < run; ++i) keys[done + i] = key_of(numbers[done + i]);
  }
  for (; done < count; ++done) keys[done] = key_of(numbers[done]);
}

template <class Real, Combine How>
class ForestWalker {
 public:
  explicit ForestWalker(const Invocation& call)
      : x_(call.data<const Real>(call.operand(0))),
        row_stride_(call.stride(call.operand(0), 0)),
        features_(call.extent(call.operand(0), 1)),
        nodes_(call.data<const Node>(call.operand(1))),
        roots_(call.data<const TreeRoot>(call.operand(2)), call.extent(call.operand(2), 0)),
        targets_(call.data<const int32_t>(call.operand(3))),
        weights_(call.data<const Real>(call.operand(4))),
        starts_(call.find(5) != nullptr ? call.data<const int32_t>(call.operand(5)) : nullptr),
        result_(call.data<Real>(call.result())),
        width_(call.extent(call.result(), 1)) {}

  void run(int64_t first, int64_t rows, KeyOf<Real>* keys) const {
    for (int64_t row = 0; row < rows; ++row)
      write_keys(x_ + (first + row) * row_stride_, features_, keys + row * features_);
    Real* const sums = result_ + first * width_;
    constexpr Real far = std::numeric_limits<Real>::infinity() * (How == Combine::min ? 1 : -1);
    std::fill_n(sums, rows * width_, How == Combine::add ? 0 : far);
    const int64_t whole = rows - rows % walk_lanes;
    if (whole > 0) walk_rows(keys, whole, sums);
    for (int64_t row = whole; row < rows; ++row)
      walk_trees(keys + row * features_, sums + row * width_);
  }

 private:
  using Node = TreeNode<Real>;
  using Word = typename Node::Word;
  using Places = std::array<Word, walk_lanes>;

  /// Moves each lane to a leaf. The lanes' rows of keys are `stride` apart.
  [[gnu::always_inline]] void descend(Places& at, int32_t depth, const KeyOf<Real>* keys,
                                      int64_t stride) const {
    for (Word open = 1; depth > 0 && open != 0; --depth) {
      open = 0;
#pragma GCC unroll 8
      for (int64_t lane = 0; lane < walk_lanes; ++lane) {
        const Node& node = nodes_[at[lane]];
        const auto key = static_cast<Word>((keys + lane * stride)[node.feature]);
        at[lane] = node.next + (key - node.low < node.span ? 1 : 0);
        open |= node.span;
      }
    }
  }

  [[gnu::always_inline]] void fold(Word place, Real* sums) const {
    const auto fold_entry = [&](int64_t entry) {
      Real& sum = sums[targets_[entry]];
      sum = axis::combined<How>(sum, weights_[entry]);
    };
    const Word leaf = nodes_[place].low;
    if (starts_ == nullptr) return fold_entry(leaf);
    for (int64_t entry = starts_[leaf]; entry < starts_[leaf + 1]; ++entry) fold_entry(entry);
  }

  void walk_rows(const KeyOf<Real>* keys, int64_t rows, Real* sums) const {
    for (const TreeRoot root : roots_) {
      for (int64_t row = 0; row < rows; row += walk_lanes) {
        Places at;
#pragma GCC unroll 8
        for (Word& place : at) place = root.node;
        descend(at, root.depth, keys + row * features_, features_);
#pragma GCC unroll 8
        for (int64_t lane = 0; lane < walk_lanes; ++lane)
          fold(at[lane], sums + (row + lane) * width_);
      }
    }
  }

  void walk_trees(const KeyOf<Real>* keys, Real* sums) const {
    for (int64_t tree = 0; tree < std::ssize(roots_); tree += walk_lanes) {
      const int64_t count = std::min(walk_lanes, std::ssize(roots_) - tree);
      Places at;
      int32_t depth = 0;
#pragma GCC unroll 8
      for (int64_t lane = 0; lane < walk_lanes; ++lane) {
        const TreeRoot root = roots_[tree + std::min(lane, count - 1)];
        at[lane] = root.node;
        depth = std::max(depth, root.depth);
      }
      descend(at, depth, keys, 0);
#pragma GCC unroll 8
      for (int64_t lane = 0; lane < walk_lanes; ++lane) {
        if (lane < count) fold(at[lane], sums);
      }
    }
  }

  const Real* x_;
  int64_t row_stride_;
  int64_t features_;
  const Node* nodes_;
  std::span<const TreeRoot> roots_;
  const int32_t* targets_;
  const Real* weights_;
  const int32_t* starts_;
  Real* result_;
  int64_t width_;
};

template <class Real, Combine How>
void walk_forest(const Invocation& call, const Workers& workers) {
  constexpr int64_t work_per_walk = 40;
  const ForestWalker<Real, How> walker(call);
  const int64_t rows = call.extent(call.result(), 0);
  const int64_t row_work =
      call.extent(call.operand(2), 0) * work_per_walk + call.extent(call.operand(0), 1);
  const int threads = threads_for(static_cast<double>(rows * row_work), workers.threads);
  const int64_t block = rows_per_block(call, threads);
  parallel_for(divide_up(rows, block), threads, [&](int64_t task, int thread) {
    walker.run(task * block, std::min(block, rows - task * block),
               reinterpret_cast<KeyOf<Real>*>(workers.scratch_of(thread)));
  });
}

template <class Real>
void walk_forest_of(const Invocation& call, const Workers& workers) {
  switch (axis::combine_of(call)) {
    case Combine::min: return walk_forest<Real, Combine::min>(call, workers);
    case Combine::max: return walk_forest<Real, Combine::max>(call, workers);
    default: return walk_forest<Real, Combine::add>(call, workers);
  }
}

}  // namespace

extern const CpuKernel trees_on_cpu = {
    .run =
        [](const Invocation& call, const Workers& workers) {
          const bool is_wide = call.result().dtype == DType::f64;
          (is_wide ? walk_forest_of<double> : walk_forest_of<float>)(call, workers);
        },
    // The keys of a block.
    .scratch_bytes =
        [](const Invocation& call, const Cpu& /*cpu*/) {
          const Operand& x = call.operand(0);
          return checked_mul(std::min(rows_per_block(call, 1), call.extent(x, 0)),
                             call.extent(x, 1) * size_of(x.dtype));
        }};

}  // namespace supple

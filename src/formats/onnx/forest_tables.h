// From decision trees as ONNX lists them to the tables that the `trees_` ops walk.
#pragma once

#include "ir/graph.h"

namespace supple::onnx {

struct Forest {
  /// A position among the forks, or the number of a leaf.
  struct Link {
    int64_t position = 0;
    bool is_leaf = false;

    bool operator==(const Link&) const = default;
  };

  /// With their numbers in `TreeEnsemble`.
  enum class Test : std::uint8_t { at_most, below, at_least, above, equal, unequal, member };

  struct Fork {
    int64_t feature = 0;
    Test test = Test::at_most;
    bool nan_passes = false;
    /// The threshold, or for `member` the set, among the forest's numbers.
    size_t first_number = 0;
    size_t number_count = 1;
    Link passed;
    Link failed;
  };

  struct Weight {
    int64_t leaf = 0;
    int64_t target = 0;
    double amount = 0;
  };

  std::vector<Fork> forks;  ///< Several may lead to the same one.
  std::vector<double> numbers;
  std::vector<Link> roots;
  int64_t leaf_count = 0;
  std::vector<Weight> weights;
  int64_t target_count = 0;
};

/// [rows, targets] from rows of f32 or f64, by `trees_sum`, `trees_min` or `trees_max`. Throws if a
/// link, a feature or a target is out of range, or if the forks have a cycle.
Value apply_forest(Op fold, Value x, Forest forest);

}  // namespace supple::onnx

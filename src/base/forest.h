// Decision trees as tables, in the form that the `trees_` ops take.
//
// Every test, of any kind, asks whether a feature's key lies in a range. NaN has a key below all
// numbers, so a range also says which way a missing value goes, and a walk needs no branch.
//
//   nodes    [count, 4]    Rows of `TreeNode`: i32 for f32 features, and i64 for f64.
//   roots    i32[trees, 2] Rows of `TreeRoot`.
//   targets  i32[entries]  Where each weight goes.
//   weights  [entries]     In the features' dtype.
//   starts   i32[leaves+1] Each leaf's first entry. Without it, leaf i has entry i alone.
#pragma once

#include <bit>
#include <cstdint>
#include <limits>
#include <type_traits>

#include "supple/tensor.h"

namespace supple {

template <class Real>
using KeyOf = std::conditional_t<sizeof(Real) == 4, std::int32_t, std::int64_t>;

/// An integer that is ordered as the numbers are. Both zeros have 0, and NaN has the lowest.
template <class Real>
constexpr KeyOf<Real> key_of(Real number) {
  using Limits = std::numeric_limits<KeyOf<Real>>;
  constexpr auto infinity = std::bit_cast<KeyOf<Real>>(std::numeric_limits<Real>::infinity());
  const auto bits = std::bit_cast<KeyOf<Real>>(number);
  const KeyOf<Real> magnitude = bits & Limits::max();
  const KeyOf<Real> key = bits < 0 ? -magnitude : magnitude;
  return magnitude > infinity ? Limits::min() : key;
}

/// A row goes on to node `next + 1` if its feature has one of the `span` keys from `low` on, and
/// otherwise to node `next`. Both come before this node. A leaf has a span of 0, is its own `next`,
/// and has its number in `low`.
template <class Real>
struct TreeNode {
  using Word = std::make_unsigned_t<KeyOf<Real>>;

  Word feature = 0;
  Word low = 0;
  Word span = 0;
  Word next = 0;
};

struct TreeRoot {
  std::int32_t node = 0;
  std::int32_t depth = 0;  ///< No leaf is more steps away.
};

/// The tables, with the types above. `starts` may be null.
struct ForestTables {
  const Tensor& nodes;
  const Tensor& roots;
  const Tensor& targets;
  const Tensor* starts;
};

/// Throws unless each walk ends at a leaf, and reads and writes only within bounds.
void check_forest(const ForestTables& tables, std::int64_t features, std::int64_t targets);

}  // namespace supple

// The structures that the host passes to kernels. NVRTC compiles this file too.
#pragma once

#include <cstdint>

namespace supple::cuda {

/// The first failure in a call. It is in host memory, which the GPU can write.
struct Fault {
  std::int32_t site;  ///< 0, or 1 plus the number that the host gave the failure.
  std::int64_t value;
};

/// Strides count elements.
struct Layout {
  static constexpr int max_rank = 16;
  std::int64_t rank;
  std::int64_t shape[max_rank];
  std::int64_t strides[max_rank];
};

/// A row-major array, which is worked along its middle axis.
struct Lines {
  std::int64_t outer;
  std::int64_t length;
  std::int64_t inner;
};

/// Each tensor is [batch, groups, heads, rows, columns].
struct AttentionShape {
  static constexpr int max_head_size = 128;
  /// A block takes this many queries through this many keys at a time.
  static constexpr int tile_side = 32;
  static constexpr int warps = 8;
  struct Strides {
    std::int64_t batch;
    std::int64_t group;
    std::int64_t head;
    std::int64_t row;
    std::int64_t column;
  };

  std::int64_t batch;
  std::int64_t groups;
  std::int64_t heads;
  std::int64_t queries;
  std::int64_t keys;
  std::int64_t depth;
  std::int64_t width;
  std::int64_t lead;         ///< A query sees the keys up to its own position plus this.
  std::int64_t zero_masked;  ///< Whether a query that sees nothing gives 0, and not NaN.
  Strides q;
  Strides k;
  Strides v;
  Strides bias;
  Strides result;
};

/// How attention is shared among blocks.
struct AttentionCuts {
  std::int64_t sharers;    ///< The heads whose queries share a tile, since they have the same keys.
  std::int64_t tiles;      ///< For the queries of those heads.
  std::int64_t stretches;  ///< Of the keys. With more than one, a second kernel joins their sums.
  std::int64_t stretch_length;
};

/// A batch of matrix products.
struct ProductShape {
  struct Strides {
    std::int64_t batch;
    std::int64_t row;
    std::int64_t column;
  };

  std::int64_t rows;
  std::int64_t columns;
  std::int64_t depth;
  std::int64_t is_wide;  ///< Whether the result and the bias have the dtype of the sums.
  std::int64_t gelu;
  Strides lhs;
  Strides rhs;
  Strides result;
};

}  // namespace supple::cuda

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

struct AttentionShape {
  static constexpr int max_head_size = 128;
  struct Strides {
    std::int64_t batch;
    std::int64_t head;
    std::int64_t row;
    std::int64_t column;
  };

  std::int64_t batch;
  std::int64_t heads;
  std::int64_t queries;
  std::int64_t keys;
  std::int64_t depth;
  std::int64_t width;
  Strides q;
  Strides k;
  Strides v;
  Strides bias;
  Strides result;
};

}  // namespace supple::cuda

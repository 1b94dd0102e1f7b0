// What the microkernels of attention take.
#pragma once

#include "kernels/gemm/tiles.h"

namespace supple {

/// What attention does to scores beyond its masks, as the op's attributes of these names say.
struct ScoreOptions {
  float scale = 1;
  float cap = 0;
  float fill = 0;
  bool adds_fill = false;
  bool zero_masked = false;
  bool zero_nan = false;
};

/// The masks of some rows of scores. Any of them may be absent.
struct Masks {
  MatrixView<float> biases[2];        ///< Added after scaling and capping.
  MatrixView<std::uint8_t> keeps[2];  ///< Where either is 0, the score is `fill`.
  ScoreOptions options;
};

/// A row's softmax so far: its highest score, and the sum of the weights relative to that.
struct RunningSoftmax {
  float highest;
  float sum;
};

/// Turns the next scores of some rows into weights that are yet to be divided by their sums.
struct SoftmaxRows {
  float* scores = nullptr;
  std::int64_t stride = 0;  ///< A multiple of the vector length.
  std::int64_t rows = 0;
  std::int64_t columns = 0;
  Masks masks;
  RunningSoftmax* running = nullptr;  ///< One for each row, as is the next.
  float* corrections = nullptr;       ///< Set to what the earlier weights must be multiplied by.
};

/// Turns the gradients of some rows of weights into those of the products of queries with keys.
struct SoftmaxGradients {
  const float* weights = nullptr;  ///< Each row is followed by zeros to the end of its last vector.
  float* gradients = nullptr;
  std::int64_t stride = 0;
  std::int64_t rows = 0;
  std::int64_t columns = 0;
  float scale = 1;
};

/// The dot product of each query with each key.
struct KeyScores {
  const float* queries = nullptr;  ///< Each is followed by zeros to the end of its last vector.
  std::int64_t rows = 0;
  std::int64_t depth = 0;
  MatrixView<void> keys;  ///< Each is contiguous.
  DType dtype = DType::f32;
  std::int64_t count = 0;
  float* scores = nullptr;  ///< Its rows are written to the end of their last vector.
  std::int64_t scores_stride = 0;
  /// The keys' values are fetched into the cache meanwhile.
  const void* values = nullptr;
  std::int64_t value_step = 0;  ///< In bytes, as is the next.
  std::int64_t value_bytes = 0;
};

struct KeyRange {
  std::int64_t begin = 0;
  std::int64_t end = 0;
};

}  // namespace supple

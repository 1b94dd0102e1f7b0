// Attention through cuDNN.
#pragma once

#include <optional>
#include <string>

#include "kernels/cuda/queue.h"

namespace supple::cuda {

/// One call, on 16-bit floats. It has at least one query.
struct AttentionJob {
  DType dtype = DType::f16;
  void* q = nullptr;
  void* k = nullptr;
  void* v = nullptr;
  void* bias = nullptr;  ///< It may be null.
  void* result = nullptr;
  float scale = 1;
  AttentionShape shape{};
};

/// If it declines, it does nothing and gives the reason, which names no size. What a query gives
/// when the bias hides all its keys is not defined.
[[nodiscard]] std::optional<std::string> attend_with_cudnn(Queue& queue, const AttentionJob& job);

}  // namespace supple::cuda

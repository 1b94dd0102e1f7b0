// Describing a graph of ops to cuDNN's backend, and asking it for a plan.
#pragma once

#include <optional>
#include <vector>

#include "kernels/cuda/dnn_session.h"

namespace supple::cuda {

struct DnnPlan {
  /// Takes the address of each tensor that is not virtual, in the order in which they were added.
  void run(const DnnSession& session, std::span<void* const> addresses, void* workspace) const;

  std::vector<Owned> parts;  ///< The plan is last, and refers to the rest.
  std::vector<int64_t> ids;
  int64_t workspace_bytes = 0;
};

/// Its tensors have rank 4, and all arithmetic is in f32. Any call may throw.
class DnnGraph {
 public:
  using Sizes = std::array<int64_t, 4>;
  struct Value {
    Handle descriptor = nullptr;
  };

  Value stored(DType dtype, const Sizes& shape, const Sizes& strides);
  /// An f32 whose address is in host memory.
  Value scalar();
  /// A tensor that is never in memory.
  Value temporary(const Sizes& shape, DType dtype = DType::f32);

  // Each returns `result`.
  Value matmul(Value lhs, Value rhs, Value result);
  Value pointwise(int mode, Value x, std::optional<Value> y, Value result);
  Value reduce(int mode, Value x, Value result);

  /// Gives nothing if cuDNN has no engine for it. Graphs that differ only in their sizes share a
  /// `kernel_cache`, which the first fills in, so that a new size compiles nothing.
  std::optional<DnnPlan> plan(const DnnSession& session, std::vector<Owned>& kernel_cache);

 private:
  enum class Home : std::uint8_t { gpu, host, nowhere };

  Value tensor(DType dtype, const Sizes& shape, const Sizes& strides, Home home);
  Handle keep(Owned descriptor);

  DnnPlan plan_;
  std::vector<Handle> operations_;
};

}  // namespace supple::cuda

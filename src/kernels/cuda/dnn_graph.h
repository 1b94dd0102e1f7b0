// Describing a graph of ops to cuDNN's backend, and asking it for a plan.
#pragma once

#include <optional>
#include <vector>

#include "kernels/cuda/dnn_session.h"

namespace supple::cuda {

/// cuDNN's kernels read this many bytes at once.
inline constexpr int64_t dnn_alignment = 16;

using DnnSizes = std::vector<int64_t>;

struct DnnLayout {
  DnnSizes shape;
  DnnSizes strides;

  auto operator<=>(const DnnLayout&) const = default;
};

/// One entry for each spatial axis. Both of its ends have the same padding.
struct DnnWindow {
  DnnSizes strides;
  DnnSizes dilations;
  DnnSizes pads;

  auto operator<=>(const DnnWindow&) const = default;
};

struct DnnPlan {
  /// Takes the address of each stored tensor and then of each scalar, in the order in which they
  /// were added. A plan for any sizes also takes the stored tensors' layouts.
  void run(Queue& queue, std::span<void* const> addresses,
           std::span<const DnnLayout> layouts = {}) const;

  std::vector<Owned> parts;  ///< The plan is last, and refers to the rest.
  std::vector<int64_t> stored_ids;
  std::vector<int64_t> scalar_ids;
  int64_t workspace_bytes = 0;
};

/// Floats are computed in f32. Any call may throw.
class DnnGraph {
 public:
  struct Value {
    Handle descriptor = nullptr;
    DType dtype = DType::f32;
  };

  Value stored(DType dtype, const DnnLayout& layout);
  /// Its address is in host memory. It has rank 4.
  Value scalar(DType dtype = DType::f32);
  /// A tensor that is never in memory.
  Value temporary(const DnnSizes& shape, DType dtype = DType::f32);

  // Each returns `result`.
  Value matmul(Value lhs, Value rhs, Value result);
  Value convolve(Value x, Value filters, const DnnWindow& window, Value result);
  Value reduce(int mode, Value x, Value result);
  /// It computes in the result's dtype, unless that has 16 bits. A selection's condition is last.
  Value pointwise(int mode, std::initializer_list<Value> operands, Value result);
  /// Each element's position along an axis.
  Value positions(Value like, int64_t axis, Value result);

  // Each takes the best engine that always gives the same bits, rounds no operand and uses no
  // transform, which would spread a NaN. It throws if there is none.
  DnnPlan plan(const DnnSession& session);
  /// Needs `Dnn::overrides_sizes`.
  DnnPlan plan_for_any_sizes(const DnnSession& session);
  /// Graphs that differ only in their sizes share a `kernel_cache`, which the first fills in, so
  /// that a new size compiles nothing. Later versions of cuDNN refuse this for attention.
  DnnPlan plan_with_cache(const DnnSession& session, std::vector<Owned>& kernel_cache);

 private:
  enum class Home : std::uint8_t { gpu, host, nowhere };

  Value tensor(DType dtype, const DnnLayout& layout, Home home);
  Value apply(Handle kind, std::initializer_list<Value> operands, Value result);
  /// `flag` is an attribute to turn on.
  Handle finish_graph(const DnnSession& session, std::optional<int> flag);
  DnnPlan choose_engine(const DnnSession& session, Handle graph, Handle kernel_cache = nullptr);
  Handle keep(Owned descriptor);

  DnnPlan plan_;
  std::vector<Handle> operations_;
  bool stores_f32_ = false;
};

}  // namespace supple::cuda

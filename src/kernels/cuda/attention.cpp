// Attention on 16-bit floats: through cuDNN, or a kernel of our own for the calls that it declines.
#include <algorithm>

#include "base/integers.h"
#include "kernels/cuda/dnn_graph.h"
#include "kernels/cuda/recipes.h"
#include "kernels/table.h"

namespace supple::cuda {
namespace {

using Sizes = DnnGraph::Sizes;

/// Each tensor is [batch, heads, rows, columns], with any strides.
struct Attention {
  Tensor q;
  Tensor k;
  Tensor v;
  std::optional<Tensor> bias;
  Tensor result;
  float scale = 1;
};

struct DnnOperand {
  Sizes shape{};
  Sizes strides{};

  auto operator<=>(const DnnOperand&) const = default;
};

struct AttentionProblem {
  DType dtype = DType::f16;
  DnnOperand q;
  DnnOperand k;
  DnnOperand v;
  std::optional<DnnOperand> bias;
  DnnOperand result;

  auto operator<=>(const AttentionProblem&) const = default;
};

struct Known {
  Recipes<AttentionProblem, std::shared_ptr<const DnnPlan>> plans;
  /// By dtype, the two head sizes, and whether there is a bias.
  std::map<std::tuple<DType, int64_t, int64_t, bool>, std::vector<Owned>> kernel_caches;
};

/// Nothing unless its rows are contiguous and aligned. It may repeat along the batch and head
/// axes, from `first_repeated` on.
std::optional<DnnOperand> as_operand(const Tensor& tensor, size_t first_repeated) {
  const int64_t unit = dnn_alignment / size_of(tensor.dtype());
  if (tensor.strides()[3] != 1 || !is_aligned(tensor.data(), dnn_alignment)) return std::nullopt;
  DnnOperand operand{{1, 1, 1, tensor.shape()[3]}, {0, 0, 0, 1}};
  int64_t span = round_up(operand.shape[3], unit);
  for (size_t axis = 3; axis-- > 0;) {
    const int64_t stride = tensor.strides()[axis];
    const bool is_single =
        tensor.shape()[axis] == 1 || (stride == 0 && axis >= first_repeated && axis < 2);
    if (!is_single && (stride <= 0 || stride % unit != 0)) return std::nullopt;
    operand.shape[axis] = is_single ? 1 : tensor.shape()[axis];
    operand.strides[axis] = is_single ? span : stride;
    span = std::max(span, operand.shape[axis] * operand.strides[axis]);
  }
  return operand;
}

std::optional<AttentionProblem> problem_of(const Attention& job) {
  // cuDNN's versions differ in what they allow of a single query or key.
  if (job.q.shape()[2] <= 1 || job.k.shape()[2] <= 1) return std::nullopt;
  const std::optional<DnnOperand> q = as_operand(job.q, 2);
  const std::optional<DnnOperand> k = as_operand(job.k, 1);
  const std::optional<DnnOperand> v = as_operand(job.v, 1);
  const std::optional<DnnOperand> bias = job.bias ? as_operand(*job.bias, 0) : std::nullopt;
  const std::optional<DnnOperand> result = as_operand(job.result, 2);
  if (!q || !k || !v || !result || (job.bias && !bias)) return std::nullopt;
  return AttentionProblem{job.q.dtype(), *q, *k, *v, bias, *result};
}

/// cuDNN knows this very sequence of ops as flash attention.
void describe(DnnGraph& graph, AttentionProblem problem) {
  const auto stored = [&](const DnnOperand& operand) {
    return graph.stored(problem.dtype, operand.shape, operand.strides);
  };
  const auto& [batch, heads, queries, depth] = problem.q.shape;
  const Sizes table = {batch, heads, queries, problem.k.shape[2]};
  const Sizes column = {batch, heads, queries, 1};
  std::swap(problem.k.shape[2], problem.k.shape[3]);
  std::swap(problem.k.strides[2], problem.k.strides[3]);
  const DnnGraph::Value q = stored(problem.q);
  const DnnGraph::Value k = stored(problem.k);
  const DnnGraph::Value v = stored(problem.v);
  const DnnGraph::Value result = stored(problem.result);

  DnnGraph::Value x = graph.matmul(q, k, graph.temporary(table));
  x = graph.pointwise(CUDNN_POINTWISE_MUL, x, graph.scalar(), graph.temporary(table));
  if (problem.bias)
    x = graph.pointwise(CUDNN_POINTWISE_ADD, x, stored(*problem.bias), graph.temporary(table));
  const DnnGraph::Value peak = graph.reduce(CUDNN_REDUCE_TENSOR_MAX, x, graph.temporary(column));
  x = graph.pointwise(CUDNN_POINTWISE_SUB, x, peak, graph.temporary(table));
  x = graph.pointwise(CUDNN_POINTWISE_EXP, x, std::nullopt, graph.temporary(table));
  const DnnGraph::Value total = graph.reduce(CUDNN_REDUCE_TENSOR_ADD, x, graph.temporary(column));
  x = graph.pointwise(CUDNN_POINTWISE_DIV, x, total, graph.temporary(table, problem.dtype));
  graph.matmul(x, v, result);
}

/// Null if cuDNN declines.
std::shared_ptr<const DnnPlan> find_plan(const Queue& queue, const AttentionProblem& problem) {
  const DnnSession session(queue);
  Known& known = state_of<Known>(queue.gpu());
  return known.plans.find(problem, [&]() -> std::shared_ptr<const DnnPlan> {
    try {
      DnnGraph graph;
      describe(graph, problem);
      std::optional<DnnPlan> plan =
          graph.plan(session, known.kernel_caches[{problem.dtype, problem.q.shape[3],
                                                   problem.v.shape[3], problem.bias.has_value()}]);
      return plan ? std::make_shared<DnnPlan>(std::move(*plan)) : nullptr;
    } catch (const Error& error) {
      rethrow_if_internal(error);
      return nullptr;  // Any step may be the one at which a version refuses a graph.
    }
  });
}

void attend_with_cudnn(Queue& queue, const Attention& job, const DnnPlan& plan) {
  alignas(dnn_alignment) float scale = job.scale;
  const std::array<void*, 6> addresses = {job.q.data(), job.k.data(),
                                          job.v.data(), job.result.data(),
                                          &scale,       job.bias ? job.bias->data() : nullptr};
  const Owned workspace = allocate(queue.gpu(), plan.workspace_bytes);
  plan.run(DnnSession(queue), std::span(addresses).first(plan.ids.size()), workspace.get());
  queue.note_launch();
}

AttentionShape::Strides strides_of(const Tensor& tensor) {
  const Dims& strides = tensor.strides();
  return {strides[0], strides[1], strides[2], strides[3]};
}

}  // namespace

void run_attention(const Invocation& call, Queue& queue, FaultWatch& /*faults*/) {
  const auto tensor = [&](const Operand& operand) {
    return call.tensor(operand, queue.gpu().device);
  };
  const Attention job{
      tensor(call.operand(0)),
      tensor(call.operand(1)),
      tensor(call.operand(2)),
      call.find(3) != nullptr ? std::optional(tensor(call.operand(3))) : std::nullopt,
      tensor(call.result()),
      static_cast<float>(call.attribute("scale"))};
  const std::optional<AttentionProblem> problem = problem_of(job);
  if (const auto plan = problem ? find_plan(queue, *problem) : nullptr)
    return attend_with_cudnn(queue, job, *plan);
  const Dims& q = job.q.shape();
  const AttentionShape shape{q[0],
                             q[1],
                             q[2],
                             job.k.shape()[2],
                             q[3],
                             job.v.shape()[3],
                             strides_of(job.q),
                             strides_of(job.k),
                             strides_of(job.v),
                             job.bias ? strides_of(*job.bias) : AttentionShape::Strides(),
                             strides_of(job.result)};
  queue.launch(call.arguments().gpu_codes[0], launch_shape(q[0] * q[1] * q[2] * Grid::warp),
               job.result.data(), job.q.data(), job.k.data(), job.v.data(),
               job.bias ? job.bias->data() : nullptr, shape, job.scale);
}

}  // namespace supple::cuda

#include "kernels/cuda/dnn_attention.h"

#include <algorithm>
#include <cmath>

#include "base/integers.h"
#include "kernels/cuda/dnn_graph.h"
#include "kernels/cuda/recipes.h"

namespace supple::cuda {
namespace {

/// How many 16-bit floats cuDNN reads at once.
constexpr int64_t dnn_pack = dnn_alignment / 2;

enum class Causality : std::uint8_t { none, from_first_key, with_lead };

struct AttentionProblem {
  DType dtype = DType::f16;
  Causality causality = Causality::none;
  /// Of q, k transposed, v, the result and perhaps a bias: [batch, heads, rows, columns].
  std::vector<DnnLayout> layouts;

  auto operator<=>(const AttentionProblem&) const = default;
};

struct Verdict {
  std::shared_ptr<const DnnPlan> plan;
  std::string refusal;  ///< If there is no plan.
};

struct AttentionPlans {
  Recipes<AttentionProblem, Verdict> verdicts;
  std::map<AttentionProblem, std::vector<Owned>> kernel_caches;  ///< By family.
};

/// What a tensor may repeat: nothing, a head for neighbouring heads of queries, or any but a row's
/// elements.
enum class Repeats : std::uint8_t { nothing, heads, anything };

/// Nothing unless its rows are contiguous and aligned, and its groups and heads make one axis.
std::optional<DnnLayout> dnn_layout(const AttentionShape& job, const void* data,
                                    const AttentionShape::Strides& given, int64_t rows,
                                    int64_t columns, Repeats repeats) {
  if (given.column != 1 || !is_aligned(data, dnn_alignment)) return std::nullopt;
  DnnLayout layout{{job.batch, job.groups * job.heads, rows, columns},
                   {given.batch, given.head, given.row, 1}};
  if (job.heads == 1 || (repeats == Repeats::heads && given.head == 0)) {
    layout.shape[1] = job.groups;
    layout.strides[1] = given.group;
  } else if (job.groups > 1 && given.group != job.heads * given.head) {
    return std::nullopt;
  }
  int64_t span = round_up(columns, dnn_pack);
  for (size_t axis = 3; axis-- > 0;) {
    int64_t& stride = layout.strides[axis];
    const bool may_repeat =
        repeats == Repeats::anything || (repeats == Repeats::heads && axis == 1);
    if (stride == 0 && may_repeat) layout.shape[axis] = 1;
    if (layout.shape[axis] == 1) stride = span;
    if (stride <= 0 || stride % dnn_pack != 0) return std::nullopt;
    span = std::max(span, layout.shape[axis] * stride);
  }
  return layout;
}

std::optional<AttentionProblem> problem_of(const AttentionJob& job) {
  const AttentionShape& s = job.shape;
  std::vector found = {dnn_layout(s, job.q, s.q, s.queries, s.depth, Repeats::nothing),
                       dnn_layout(s, job.k, s.k, s.keys, s.depth, Repeats::heads),
                       dnn_layout(s, job.v, s.v, s.keys, s.width, Repeats::heads),
                       dnn_layout(s, job.result, s.result, s.queries, s.width, Repeats::nothing)};
  if (job.bias != nullptr)
    found.push_back(dnn_layout(s, job.bias, s.bias, s.queries, s.keys, Repeats::anything));
  AttentionProblem problem{job.dtype};
  if (s.lead < s.keys - 1)
    problem.causality = s.lead == 0 ? Causality::from_first_key : Causality::with_lead;
  for (std::optional<DnnLayout>& layout : found) {
    if (!layout) return std::nullopt;
    problem.layouts.push_back(std::move(*layout));
  }
  DnnLayout& k = problem.layouts[1];
  std::swap(k.shape[2], k.shape[3]);
  std::swap(k.strides[2], k.strides[3]);
  return problem;
}

/// What the problems that one kernel serves have in common: all but the batch and the lengths, of
/// which only a 1 counts, and the order of the axes in memory.
AttentionProblem family_of(AttentionProblem problem) {
  for (size_t i = 0; auto& [shape, strides] : problem.layouts) {
    const size_t head_axis = i == 1 ? 2 : 3;
    const bool is_bias = i++ == 4;
    const DnnSizes steps = strides;
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      if (axis != 1 && (axis != head_axis || is_bias))
        shape[axis] = std::min<int64_t>(shape[axis], 2);
      strides[axis] =
          std::ranges::count_if(steps, [&](int64_t step) { return step < steps[axis]; });
    }
  }
  return problem;
}

/// cuDNN knows this very sequence of ops as flash attention, and skips the tiles that causality
/// hides. Its scalars are the scale, and then any lead and the score of a hidden key.
void describe(DnnGraph& graph, const AttentionProblem& problem) {
  using Value = DnnGraph::Value;
  std::vector<Value> stored;
  for (const DnnLayout& layout : problem.layouts)
    stored.push_back(graph.stored(problem.dtype, layout));
  const DnnSizes& q = problem.layouts[0].shape;
  const auto table = [&](DType dtype = DType::f32) {
    return graph.temporary({q[0], q[1], q[2], problem.layouts[1].shape[3]}, dtype);
  };
  const auto column = [&] { return graph.temporary({q[0], q[1], q[2], 1}); };

  Value x = graph.matmul(stored[0], stored[1], table());
  x = graph.pointwise(CUDNN_POINTWISE_MUL, {x, graph.scalar()}, table());
  if (stored.size() > 4) x = graph.pointwise(CUDNN_POINTWISE_ADD, {x, stored[4]}, table());
  if (problem.causality != Causality::none) {
    Value last_seen = graph.positions(x, 2, table(DType::i32));
    const Value key = graph.positions(x, 3, table(DType::i32));
    if (problem.causality == Causality::with_lead) {
      last_seen = graph.pointwise(CUDNN_POINTWISE_ADD, {last_seen, graph.scalar(DType::i32)},
                                  table(DType::i32));
    }
    const Value keep =
        graph.pointwise(CUDNN_POINTWISE_CMP_GE, {last_seen, key}, table(DType::boolean));
    x = graph.pointwise(CUDNN_POINTWISE_BINARY_SELECT, {x, graph.scalar(), keep}, table());
  }
  const Value peak = graph.reduce(CUDNN_REDUCE_TENSOR_MAX, x, column());
  x = graph.pointwise(CUDNN_POINTWISE_SUB, {x, peak}, table());
  x = graph.pointwise(CUDNN_POINTWISE_EXP, {x}, table());
  const Value total = graph.reduce(CUDNN_REDUCE_TENSOR_ADD, x, column());
  // Nothing reads these statistics, but cuDNN finds no engine without them.
  const Value logarithm = graph.pointwise(CUDNN_POINTWISE_LOG, {total}, column());
  graph.pointwise(CUDNN_POINTWISE_ADD, {peak, logarithm}, column());
  x = graph.pointwise(CUDNN_POINTWISE_DIV, {x, total}, table(problem.dtype));
  graph.matmul(x, stored[2], stored[3]);
}

/// Either way, cuDNN compiles once for each family.
Verdict find_verdict(const Queue& queue, const AttentionProblem& problem) {
  const DnnSession session(queue);
  AttentionPlans& known = state_of<AttentionPlans>(queue.gpu());
  const bool overrides = dnn().overrides_sizes();
  return known.verdicts.find(overrides ? family_of(problem) : problem, [&]() -> Verdict {
    try {
      DnnGraph graph;
      describe(graph, problem);
      return {std::make_shared<DnnPlan>(
          overrides ? graph.plan_for_any_sizes(session)
                    : graph.plan_with_cache(session, known.kernel_caches[family_of(problem)]))};
    } catch (const Error& error) {
      rethrow_if_internal(error);
      return {nullptr, error.what()};  // Any step may be the one at which a version refuses.
    }
  });
}

}  // namespace

std::optional<std::string> attend_with_cudnn(Queue& queue, const AttentionJob& job) {
  // 9.10.0 and 9.10.1 have known faults, and earlier versions do not mask with -inf.
  if (dnn().version < 91002) return "it needs version 9.10.2 or later";
  if (job.shape.lead < 0) return "causality hides every key from a query";
  const std::optional<AttentionProblem> problem = problem_of(job);
  if (!problem) return "it cannot read the operands where they lie";
  const auto [plan, refusal] = find_verdict(queue, *problem);
  if (!plan) return refusal;

  alignas(dnn_alignment) float scale = job.scale;
  alignas(dnn_alignment) auto lead = static_cast<std::int32_t>(job.shape.lead);
  alignas(dnn_alignment) float hidden = -INFINITY;
  std::vector<void*> addresses = {job.q, job.k, job.v, job.result};
  if (job.bias != nullptr) addresses.push_back(job.bias);
  addresses.push_back(&scale);
  if (problem->causality == Causality::with_lead) addresses.push_back(&lead);
  if (problem->causality != Causality::none) addresses.push_back(&hidden);
  plan->run(queue, addresses,
            dnn().overrides_sizes() ? problem->layouts : std::span<const DnnLayout>());
  return std::nullopt;
}

}  // namespace supple::cuda

// `mask_peaks` on a CPU. Its sizes are the shape of the scores. It reads once what the masks repeat
// for all heads or all queries, so a mask of padding takes time in proportion to the length.
#include <algorithm>
#include <numeric>

#include "base/thread_pool.h"
#include "kernels/attention/heads.h"
#include "kernels/table.h"

namespace supple {
namespace {

/// NaN wins, here and in the next.
constexpr auto higher = [](float a, float b) { return a > b || std::isnan(a) ? a : b; };
constexpr auto lower = [](float a, float b) { return a < b || std::isnan(a) ? a : b; };

/// Whether any mask changes along one of these axes of the scores.
bool varies_along(const Invocation& call, int64_t first_axis, int64_t end_axis) {
  for (size_t position = 0; position < 4; ++position) {
    for (int64_t axis = first_axis; axis < end_axis && call.find(position) != nullptr; ++axis) {
      if (call.stride(call.operand(position), axis) != 0 && call.size(axis) > 1) return true;
    }
  }
  return false;
}

template <class Element, class Change>
void change_each(const MatrixView<Element>& mask, std::span<float> scores, Change change) {
  if (mask.data == nullptr) return;
  const int64_t step = mask.column_stride;
  const int64_t count = std::ssize(scores);
  for (int64_t i = 0; step == 1 && i < count; ++i) scores[i] = change(scores[i], mask.data[i]);
  for (int64_t i = 0; step != 1 && i < count; ++i)
    scores[i] = change(scores[i], mask.data[i * step]);
}

/// What the first row of the masks makes of zeros.
void mask_zeros(const Masks& masks, std::span<float> scores) {
  const float fill = masks.options.fill;
  const bool adds_fill = masks.options.adds_fill;
  std::ranges::fill(scores, 0.0F);
  for (const auto& keep : masks.keeps) {
    if (adds_fill)
      change_each(keep, scores, [=](float x, std::uint8_t kept) { return kept != 0 ? x : fill; });
  }
  for (const auto& bias : masks.biases) change_each(bias, scores, std::plus());
  for (const auto& keep : masks.keeps) {
    if (!adds_fill)
      change_each(keep, scores, [=](float x, std::uint8_t kept) { return kept != 0 ? x : fill; });
  }
}

void run_mask_peaks(const Invocation& call, const Workers& workers) {
  const int64_t rank = std::ssize(call.arguments().sizes);
  const int64_t queries = call.size(rank - 2);
  const int64_t keys = call.size(rank - 1);
  int64_t heads = 1;
  for (int64_t axis = 1; axis < rank - 2; ++axis) heads *= call.size(axis);
  const int64_t own_heads = varies_along(call, 1, rank - 2) ? heads : std::min<int64_t>(heads, 1);
  const int64_t own_queries =
      varies_along(call, rank - 2, rank - 1) ? queries : std::min<int64_t>(queries, 1);
  const ScoreOptions options = score_options(call);
  const double work = static_cast<double>(call.size(0) * own_heads * own_queries * keys);
  parallel_for(call.size(0), threads_for(work, workers.threads), [&](int64_t sequence, int thread) {
    float* const of_keys = call.data<float>(call.result()) + sequence * (keys + queries);
    float* const of_queries = of_keys + keys;
    const std::span scores(reinterpret_cast<float*>(workers.scratch_of(thread)), keys);
    std::fill_n(of_keys, keys, -INFINITY);
    std::fill_n(of_queries, queries, INFINITY);
    for (int64_t head = 0; head < own_heads; ++head) {
      const HeadMasks masks(call, sequence * heads + head, 0);
      for (int64_t query = 0; query < own_queries; ++query) {
        mask_zeros(masks.from(query, 0, options), scores);
        std::transform(scores.begin(), scores.end(), of_keys, of_keys, higher);
        of_queries[query] =
            lower(of_queries[query], std::reduce(scores.begin(), scores.end(), -INFINITY, higher));
      }
    }
    if (own_queries < queries) std::fill_n(of_queries, queries, of_queries[0]);
  });
}

}  // namespace

extern const CpuKernel mask_peaks_on_cpu = {
    .run = run_mask_peaks, .scratch_bytes = [](const Invocation& call, const Cpu& /*cpu*/) {
      return call.size(call.arguments().sizes.size() - 1) * 4;
    }};

}  // namespace supple

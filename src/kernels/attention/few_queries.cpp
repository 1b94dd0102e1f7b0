#include "kernels/attention/few_queries.h"

#include <algorithm>

#include "base/memory.h"
#include "base/thread_pool.h"
#include "kernels/attention/heads.h"
#include "kernels/gemm/driver.h"

namespace supple {
namespace {

constexpr int64_t max_few_queries = 8;
/// The most rows in a team: the queries of some heads that read the same keys and values.
constexpr int64_t max_team_rows = 48;
constexpr int64_t run_keys = 256;
/// Their scores' rows are a little longer, which spreads them over the cache's sets.
constexpr int64_t run_stride = run_keys + 16;
/// The teams whose runs are kept at once hold about this many rows.
constexpr int64_t max_kept_rows = 4096;

class FewQueries {
 public:
  FewQueries(const Invocation& call, const Cpu& cpu)
      : call_(call),
        cpu_(cpu),
        queries_(call.extent(call.operand(0), -2)),
        keys_(call.extent(call.operand(1), -2)),
        depth_(call.extent(call.operand(0), -1)),
        width_(call.extent(call.operand(2), -1)),
        team_(heads_in_team()),
        rows_(team_ * queries_),
        teams_(call.matrix_count(call.result()) / team_),
        runs_(divide_up(keys_, run_keys)),
        kept_teams_(std::clamp<int64_t>(max_kept_rows / (rows_ * runs_), 1, teams_)),
        run_floats_(round_up(rows_ * (width_ + 2), 16)),
        scores_start_(gemm::scratch_bytes(cpu)),
        queries_start_(scores_start_ + rows_ * run_stride * 4),
        runs_start_(aligned_size(queries_start_ + rows_ * round_up(depth_, 16) * 4)) {}

  /// A thread's holds the driver's, the scores and the queries. The first also holds the runs.
  [[nodiscard]] int64_t scratch_bytes() const {
    return runs_start_ + kept_teams_ * runs_ * run_floats_ * 4;
  }

  void run(const Workers& workers) {
    options_ = score_options(call_);
    // Even one row waits on memory for as long as several compute.
    const int64_t vectors = keys_ * divide_up(depth_ + width_, cpu_.kernels.lanes);
    const int threads =
        threads_for(static_cast<double>(teams_ * vectors * (rows_ + 6)), workers.threads);
    if (runs_ == 1) {
      return parallel_for(teams_, threads, [&](int64_t team, int thread) {
        std::byte* const scratch = workers.scratch_of(thread);
        attend(team, 0, run_in(scratch, 0), scratch);
        join_runs(team, run_in(scratch, 0));
      });
    }
    for (int64_t first = 0; first < teams_; first += kept_teams_) {
      const int64_t count = std::min(kept_teams_, teams_ - first);
      parallel_for(count * runs_, threads, [&](int64_t task, int thread) {
        attend(first + task / runs_, task % runs_ * run_keys, run_in(workers.scratch, task),
               workers.scratch_of(thread));
      });
      const auto work = static_cast<double>(count * runs_ * run_floats_) / 8;
      parallel_for(count, threads_for(work, threads), [&](int64_t team, int /*thread*/) {
        join_runs(first + team, run_in(workers.scratch, team * runs_));
      });
    }
  }

 private:
  [[nodiscard]] int64_t heads_in_team() const {
    const Operand& k = call_.operand(1);
    if (k.shape.size() < 3 || call_.stride(k, -3) != 0 || call_.stride(call_.operand(2), -3) != 0)
      return 1;
    const int64_t sharing = call_.extent(k, -3);
    int64_t team = std::min(sharing, max_team_rows / queries_);
    while (sharing % team != 0) --team;
    return team;
  }

  /// What a run of keys gives: each row's weighted values, and then each row's softmax.
  [[nodiscard]] float* run_in(std::byte* scratch, int64_t number) const {
    return reinterpret_cast<float*>(scratch + runs_start_) + number * run_floats_;
  }

  [[nodiscard]] RunningSoftmax* softmaxes_of(float* run) const {
    return reinterpret_cast<RunningSoftmax*>(run + rows_ * width_);
  }

  void attend(int64_t team, int64_t first_key, float* run, std::byte* scratch) const {
    const Microkernels& kernels = cpu_.kernels;
    const int64_t head = team * team_;
    const int64_t count = std::min(run_keys, keys_ - first_key);
    auto* const scores = reinterpret_cast<float*>(scratch + scores_start_);
    auto* const queries = reinterpret_cast<float*>(scratch + queries_start_);
    const int64_t query_stride = round_up(depth_, kernels.lanes);
    for (int64_t member = 0; member < team_; ++member) {
      const Matrix q = call_.matrix(&call_.operand(0), head + member);
      for (int64_t i = 0; i < queries_; ++i) {
        kernels.widen(q.from(i, 0).data, q.dtype, q.column_stride, depth_,
                      queries + (member * queries_ + i) * query_stride);
      }
    }
    const Matrix k = call_.matrix(&call_.operand(1), head).from(first_key, 0);
    const Matrix v = call_.matrix(&call_.operand(2), head).from(first_key, 0);
    kernels.score_keys({queries, rows_, depth_, k.as<void>(), k.dtype, count, scores, run_stride,
                        v.data, v.row_stride * size_of(v.dtype), width_ * size_of(v.dtype)});
    RunningSoftmax* const softmaxes = softmaxes_of(run);
    std::fill_n(softmaxes, rows_, RunningSoftmax{-INFINITY, 0});
    std::array<float, max_few_queries> corrections;
    for (int64_t row = 0; row < rows_; row += queries_) {
      kernels.softmax({scores + row * run_stride, run_stride, queries_, count,
                       HeadMasks(call_, head + row / queries_).from(0, first_key, options_),
                       softmaxes + row, corrections.data()});
    }
    gemm::multiply({.lhs = {scratch + scores_start_, DType::f32, run_stride, 1},
                    .rhs = {v},
                    .rows = rows_,
                    .depth = count,
                    .column_end = width_,
                    .sums = run,
                    .sums_stride = width_},
                   cpu_, scratch);
  }

  void join_runs(int64_t team, float* runs) const {
    for (int64_t member = 0; member < team_; ++member) {
      const auto result = call_.matrix(&call_.result(), team * team_ + member).as<float>();
      for (int64_t i = 0; i < queries_; ++i)
        join_row(runs, member * queries_ + i,
                 const_cast<float*>(result.data) + i * result.row_stride);
    }
  }

  void join_row(float* runs, int64_t row, float* to) const {
    const auto softmax = [&](int64_t run) { return softmaxes_of(runs + run * run_floats_)[row]; };
    float highest = -INFINITY;
    for (int64_t run = 0; run < runs_; ++run) highest = std::max(highest, softmax(run).highest);
    // As within a run, a weight below 2^-100 counts as zero.
    const auto weight = [&](int64_t run) {
      const float gap = softmax(run).highest == highest ? 0 : softmax(run).highest - highest;
      return gap < -69 ? 0 : std::exp(gap);
    };
    float sum = 0;
    for (int64_t run = 0; run < runs_; ++run) sum += softmax(run).sum * weight(run);
    const float factor = softmax_factor(sum, keys_, options_);
    const bool is_dropped = options_.zero_nan && std::isnan(sum);
    for (int64_t run = 0; run < runs_; ++run) {
      cpu_.kernels.add_scaled(runs + run * run_floats_ + row * width_,
                              is_dropped ? 0 : weight(run) * factor, width_, run > 0, to);
    }
  }

  const Invocation& call_;
  const Cpu& cpu_;
  int64_t queries_;
  int64_t keys_;
  int64_t depth_;  ///< Of a query or a key.
  int64_t width_;  ///< Of a value.
  int64_t team_;   ///< In heads.
  int64_t rows_;   ///< Of a team.
  int64_t teams_;
  int64_t runs_;  ///< Of a team.
  int64_t kept_teams_;
  int64_t run_floats_;
  int64_t scores_start_;
  int64_t queries_start_;
  int64_t runs_start_;
  ScoreOptions options_;
};

}  // namespace

bool has_few_queries(const Invocation& call) {
  const Operand& k = call.operand(1);
  return call.extent(call.operand(0), -2) <= max_few_queries && call.extent(k, -2) > 0 &&
         call.stride(k, -1) == 1;
}

int64_t few_queries_scratch_bytes(const Invocation& call, const Cpu& cpu) {
  return FewQueries(call, cpu).scratch_bytes();
}

void attend_with_few_queries(const Invocation& call, const Workers& workers) {
  FewQueries(call, workers).run(workers);
}

}  // namespace supple

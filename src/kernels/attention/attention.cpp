// `attention` and `ragged_attention` on a CPU. The operands and attributes are the ops', and the
// result's rows are contiguous.
#include <algorithm>

#include "base/index_error.h"
#include "base/thread_pool.h"
#include "kernels/attention/few_queries.h"
#include "kernels/attention/tiled_head.h"
#include "kernels/table.h"

namespace supple {
namespace {

Head head_of(const Invocation& call, int64_t head, int64_t masks) {
  return {call.matrix(call.find(0), head),   call.matrix(call.find(1), head),
          call.matrix(call.find(2), head),   HeadMasks(call, masks),
          call.matrix(&call.result(), head), call.extent(call.operand(0), -2),
          call.extent(call.operand(1), -2)};
}

void run_attention(const Invocation& call, const Workers& workers) {
  if (has_few_queries(call)) return attend_with_few_queries(call, workers);
  const TiledAttention job(call, workers);
  const int64_t heads = call.matrix_count(call.result());
  const int64_t queries = call.extent(call.operand(0), -2);
  const double work = job.work(queries, call.extent(call.operand(1), -2));
  const int threads = threads_for(static_cast<double>(heads) * work, workers.threads);
  const int64_t shares = TiledAttention::shares(queries, heads, threads);
  parallel_for(heads * shares, threads, [&](int64_t task, int thread) {
    job.attend(head_of(call, task / shares, task / shares), task % shares, shares,
               workers.scratch_of(thread));
  });
}

/// Its sizes are the number of sequences and their padded length.
void run_ragged_attention(const Invocation& call, const Workers& workers) {
  const int64_t sequences = call.size(0);
  const int64_t length = call.size(1);
  const std::span<const int64_t> places(call.data<int64_t>(call.operand(7)),
                                        call.extent(call.operand(7), 0));
  check_places(places, checked_mul(sequences, length));
  const auto places_of = [&](int64_t sequence) {
    return std::span(std::ranges::lower_bound(places, sequence * length),
                     std::ranges::lower_bound(places, (sequence + 1) * length));
  };
  const TiledAttention job(call, workers);
  const int64_t heads = call.matrix_count(call.result());
  double work = 0;
  int64_t longest = 0;
  for (int64_t sequence = 0; sequence < sequences; ++sequence) {
    const int64_t count = std::ssize(places_of(sequence));
    work += job.work(count, count);
    longest = std::max(longest, count);
  }
  const int threads = threads_for(static_cast<double>(heads) * work, workers.threads);
  const int64_t shares = TiledAttention::shares(longest, heads * sequences, threads);
  parallel_for(sequences * heads * shares, threads, [&](int64_t task, int thread) {
    const int64_t sequence = task / shares / heads;
    const std::span<const int64_t> own = places_of(sequence);
    if (own.empty()) return;
    Head head = head_of(call, task / shares % heads, task / shares);
    for (Matrix* rows : {&head.q, &head.k, &head.v, &head.result})
      *rows = rows->from(own.data() - places.data(), 0);
    head.queries = head.keys = std::ssize(own);
    head.masks.skip(own[0] - sequence * length);
    if (own.back() - own[0] >= head.keys) head.places = own.data();
    job.attend(head, task % shares, shares, workers.scratch_of(thread));
  });
}

}  // namespace

extern const CpuKernel attention_on_cpu = {
    .run = run_attention, .scratch_bytes = [](const Invocation& call, const Cpu& cpu) {
      return has_few_queries(call) ? few_queries_scratch_bytes(call, cpu)
                                   : TiledAttention(call, cpu).scratch_bytes(false);
    }};

extern const CpuKernel ragged_attention_on_cpu = {
    .run = run_ragged_attention, .scratch_bytes = [](const Invocation& call, const Cpu& cpu) {
      return TiledAttention(call, cpu).scratch_bytes(true);
    }};

}  // namespace supple

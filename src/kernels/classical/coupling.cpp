// `couple_pairs` on a CPU. The operand is a dense f32[rows, pairs], and the result [rows, classes].
#include "base/coupling.h"

#include <algorithm>

#include "base/thread_pool.h"
#include "kernels/table.h"

namespace supple {
namespace {

void couple_rows(const Invocation& call, const Workers& workers) {
  constexpr int64_t rows_per_task = 32;
  constexpr int64_t usual_passes = 8;
  const int64_t rows = call.extent(call.result(), 0);
  const int64_t classes = call.extent(call.result(), 1);
  const int64_t pairs = call.extent(call.operand(0), 1);
  const int threads =
      threads_for(static_cast<double>(rows * classes * classes * usual_passes), workers.threads);
  parallel_for(divide_up(rows, rows_per_task), threads, [&](int64_t task, int thread) {
    const int64_t end = std::min(rows, (task + 1) * rows_per_task);
    for (int64_t row = task * rows_per_task; row < end; ++row) {
      couple_row(call.data<const float>(call.operand(0)) + row * pairs, classes,
                 call.data<float>(call.result()) + row * classes,
                 reinterpret_cast<float*>(workers.scratch_of(thread)));
    }
  });
}

}  // namespace

extern const CpuKernel coupling_on_cpu = {
    .run = couple_rows, .scratch_bytes = [](const Invocation& call, const Cpu& /*cpu*/) {
      return checked_mul(coupling_scratch(call.extent(call.result(), 1)), sizeof(float));
    }};

}  // namespace supple

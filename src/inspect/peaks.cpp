#include "inspect/peaks.h"

#include <algorithm>
#include <cstring>

#include "base/clock.h"
#include "base/memory.h"
#include "base/thread_pool.h"
#include "kernels/gemm/driver.h"

namespace supple::inspect {
namespace {

/// The most tasks in a second, over several tries.
double best_rate(int64_t count, int threads, ParallelWork task) {
  double best = 0;
  for (int attempt = 0; attempt < 5; ++attempt) {
    const Clock::time_point start = Clock::now();
    parallel_for(count, threads, task);
    best = std::max(best, static_cast<double>(count) / seconds_since(start));
  }
  return best;
}

double peak_operations(const Machine& machine) {
  constexpr int64_t rows = 4 * tile_rows;
  constexpr int64_t depth = 96;
  constexpr int64_t repeats = 100;
  const Microkernels& kernels = microkernels_for(machine.target.isa);
  const int64_t width = kernels.panel_width;
  const auto multiply_tiles = gemm::direct_kernel(DType::f32, f32_weights, {kernels})->multiply;
  const Tensor operand = Tensor::empty(DType::f32, {depth, std::max(rows, width)});
  std::fill_n(operand.data<float>(), operand.element_count(), 1.0F);
  // Far apart, so that no thread's prefetches take another's lines.
  const int64_t room = 8 * rows * width;
  const Tensor results = Tensor::empty(DType::f32, {machine.threads, room});
  const auto multiply = [&](int64_t /*task*/, int thread) {
    for (int64_t turn = 0; turn < repeats; ++turn) {
      multiply_tiles({operand.data(), depth * 4, 4, operand.data(), width,
                      results.data<float>() + thread * room, width, rows, width, depth});
    }
  };
  return static_cast<double>(2 * rows * depth * width * repeats) *
         best_rate(int64_t{64} * machine.threads, machine.threads, multiply);
}

double peak_bytes(int threads) {
  constexpr int64_t half = 128 << 20;
  constexpr int64_t piece = 256 << 10;
  const std::shared_ptr<std::byte> memory = allocate_pages(2 * half);
  // Pages that were never written are all one page of zeros.
  std::memset(memory.get(), 1, half);
  return 2.0 * piece * best_rate(half / piece, threads, [&](int64_t task, int /*thread*/) {
           std::memcpy(memory.get() + half + task * piece, memory.get() + task * piece, piece);
         });
}

}  // namespace

Peaks measure_peaks(const Machine& machine) {
  return {peak_operations(machine), peak_bytes(machine.threads)};
}

}  // namespace supple::inspect

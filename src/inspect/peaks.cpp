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

Cpu cpu_of(const Machine& machine) {
  return {microkernels_for(machine.target.isa), machine.features};
}

}  // namespace

const WeightFormat& arithmetic_for(DType lhs, const WeightFormat& weights, const Machine& machine) {
  if (machine.target.is_gpu()) return is_half(lhs) && lhs == weights.dtype ? weights : f32_weights;
  if (is_integer(lhs)) return int8_weights;
  return lhs == weights.dtype && gemm::direct_kernel(lhs, weights, cpu_of(machine)) != nullptr
             ? weights
             : f32_weights;
}

double peak_operations(const WeightFormat& arithmetic, const Machine& machine) {
  constexpr int64_t words = 96;
  constexpr int64_t repeats = 100;
  const Cpu cpu = cpu_of(machine);
  const int64_t width = cpu.kernels.panel_width;
  const int64_t depth = words * arithmetic.word_terms;
  const TileKernel& kernel = *gemm::direct_kernel(
      is_integer(arithmetic.dtype) ? DType::u8 : arithmetic.dtype, arithmetic, cpu);
  // Whole tiles: of 32 rows for AMX, and of 6 in vector registers.
  const int64_t rows = has_all(kernel.needs, feature::amx) ? 32 : 4 * tile_rows;
  const Tensor operand = Tensor::empty(DType::f32, {words, std::max(rows, width)});
  std::fill_n(operand.data<float>(), operand.element_count(), 1.0F);
  // Far apart, so that no thread's prefetches take another's lines.
  const int64_t room = 8 * rows * width;
  const Tensor results = Tensor::empty(DType::f32, {machine.threads, room});
  const auto multiply = [&](int64_t /*task*/, int thread) {
    for (int64_t turn = 0; turn < repeats; ++turn) {
      kernel.multiply({operand.data(), words * 4, 4, operand.data(), width,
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

}  // namespace supple::inspect

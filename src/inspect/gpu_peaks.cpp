#include "inspect/gpu_peaks.h"

#include <algorithm>

#include "base/clock.h"
#include "driver/compile.h"
#include "ir/parse.h"
#include "kernels/cuda/memory.h"

namespace supple::inspect {
namespace {

/// The best rate of `body`, which reads the square matrix %x and does `work(side)`. The side
/// doubles up to a limit, or until a call is so long that its launch counts for nothing.
double best_gpu_rate(std::string_view body, DType dtype, Device device,
                     FunctionRef<double(double)> work) {
  constexpr int64_t max_side = 8192;
  constexpr double long_seconds = 0.005;
  const Program program(
      compile(parse(strformat("graph(%x: {}[n, n]) {{ return {} }}", dtype, body)),
              Settings({.device = to_string(device)}), "a roof of the report"));
  const cuda::Gpu& gpu = cuda::gpu_of(device);
  const cuda::ScopedContext context(gpu);
  double best = 0;
  double seconds = 0;
  for (int64_t side = 64; side <= max_side && seconds < long_seconds; side *= 2) {
    // Its numbers do not matter.
    const Tensor x = cuda::empty(gpu, dtype, {side, side});
    for (int attempt = 0; attempt < 4; ++attempt) {
      const Clock::time_point start = Clock::now();
      static_cast<void>(program({x}));
      cuda::driver().cuStreamSynchronize(cuda::current_stream());
      seconds = attempt == 0 ? seconds_since(start) : std::min(seconds, seconds_since(start));
    }
    best = std::max(best, work(static_cast<double>(side)) / seconds);
  }
  return best;
}

}  // namespace

double peak_gpu_operations(DType dtype, Device gpu) {
  return best_gpu_rate("matmul %x, %x", dtype, gpu,
                       [](double side) { return 2 * side * side * side; });
}

double peak_gpu_bytes(Device gpu) {
  return best_gpu_rate("neg %x", DType::f32, gpu,
                       [](double side) { return 2 * sizeof(float) * side * side; });
}

}  // namespace supple::inspect

#include "kernels/conv/convolution.h"

#include <algorithm>
#include <ranges>

#include "kernels/conv/strips.h"
#include "kernels/conv/winograd.h"
#include "kernels/table.h"

namespace supple {
namespace {

/// The columns that one task may have.
constexpr int64_t max_block_columns = 512;
constexpr int64_t depthwise_block_floats = 1 << 14;

/// Whether the input is already a matrix with a row for each window.
bool needs_no_copy(const Convolution& job) {
  int64_t step = job.windows.axes[2].step;
  for (const WindowAxis& axis : job.windows.axes | std::views::reverse) {
    const bool is_identity = axis.size == 1 && axis.stride == 1 && axis.before == 0;
    if (!is_identity || axis.output != axis.input || (axis.input > 1 && axis.step != step))
      return false;
    step *= axis.input;
  }
  return job.windows.channel_step == 1 && (job.images == 1 || job.windows.image_step == step);
}

bool gathers_rows(const Windows& windows) {
  if (windows.dtype != DType::f32) return true;
  if (windows.channels > 1 && windows.channel_step != 1) return false;
  // Neighbouring taps, such as a sound's samples, are copied together.
  const WindowAxis& along = windows.axes[2];
  const bool is_one_run = along.step * along.dilation == windows.channels;
  return windows.channels >= min_vector_channels ||
         (is_one_run && along.size * windows.channels >= 4 * min_vector_channels);
}

/// The block lies within one group.
void multiply_patches(const Convolution& job, const ResultBlock& block, float* origin,
                      const Cpu& cpu, std::byte* scratch) {
  Windows windows = job.windows;
  windows.channels /= job.groups;
  const int64_t group = block.column_begin / (job.filter_count / job.groups);
  const Matrix pixels = Matrix{static_cast<const std::byte*>(windows.x), windows.dtype,
                               windows.axes[2].step, windows.channel_step}
                            .from(0, group * windows.channels);
  windows.x = pixels.data;
  const auto copy = [&](int64_t first, int64_t count) {
    return patches_of(
        windows, cpu.kernels,
        {block.row_begin, block.rows(), first, count, scratch + gemm::scratch_bytes(cpu)});
  };
  const FunctionRef<Matrix(int64_t, int64_t)> gather = copy;
  gemm::multiply({.lhs = pixels.from(block.row_begin, 0),
                  .gather = needs_no_copy(job) ? nullptr : &gather,
                  .rhs = job.filters,
                  .rows = block.rows(),
                  .depth = job.depth(),
                  .column_begin = block.column_begin,
                  .column_end = block.column_end,
                  .sums = origin + block.row_begin * job.filter_count,
                  .sums_stride = job.filter_count,
                  .finish = is_float(windows.dtype) ? &job.finish : nullptr},
                 cpu, scratch);
}

/// Whether `NarrowGroups` describes it, and its scratch fits where the patches would be.
bool has_narrow_groups(const Convolution& job, int64_t lanes) {
  const int64_t filters = job.filter_count / job.groups;
  const Matrix& matrix = job.filters.matrix;
  const bool suits_lanes =
      filters % lanes == 0 || (lanes % filters == 0 && job.filter_count % lanes == 0 &&
                               job.filter_count == job.windows.channels);
  return job.groups > 1 && filters <= max_narrow_filters && suits_lanes &&
         job.windows.dtype == DType::f32 && job.windows.channel_step == 1 &&
         matrix.dtype == DType::f32 && matrix.column_stride == 1 &&
         job.taps() * NarrowGroups::tile * 8 + job.windows.channels * 4 <= patch_bytes;
}

void convolve_narrow_groups(const Convolution& job, const ResultBlock& block, float* origin,
                            const Cpu& cpu, std::byte* scratch) {
  auto* const inputs = reinterpret_cast<const float**>(scratch);
  auto* const zeros = reinterpret_cast<float*>(inputs + job.taps() * NarrowGroups::tile);
  std::fill_n(zeros, job.windows.channels, 0.0F);
  const MatrixView<float> filters = job.filters.matrix.as<float>();
  cpu.kernels.narrow_groups(
      job.windows,
      {filters.data, filters.row_stride, job.filter_count, job.groups, job.finish, block.row_begin,
       block.rows(), origin + block.row_begin * job.filter_count, zeros, inputs});
}

/// The most pixels that are computed before their epilogue runs.
int64_t piece_pixels(const Convolution& job) {
  return job.is_depthwise ? divide_up(2 * depthwise_block_floats, job.filter_count)
                          : max_block_pixels;
}

/// Scratch memory holds this much for the method, and then a piece of a transient result.
int64_t method_bytes(const Convolution& job, const Cpu& cpu) {
  return job.is_depthwise ? round_up(job.taps() * static_cast<int64_t>(sizeof(Tap)), 64)
                          : gemm::scratch_bytes(cpu) + patch_bytes;
}

/// How many parts to cut the rows and the columns into.
std::pair<int64_t, int64_t> count_parts(const Convolution& job, int64_t panel_width, int threads) {
  const int64_t pixels = job.pixels();
  const int64_t rows = job.is_depthwise
                           ? divide_up(pixels * job.filter_count, depthwise_block_floats)
                           : divide_up(pixels, max_block_pixels);
  const int64_t even_rows = std::min(pixels, round_up(rows, threads));
  if (job.groups > 1) return {even_rows, 1};
  const int64_t panels = divide_up(job.filter_count, panel_width);
  const int64_t columns = divide_up(panels * panel_width, max_block_columns);
  if (rows >= threads || (panels < 2L * threads && pixels > 2 * tile_rows))
    return {even_rows, columns};
  // The filters are the larger operand, so each thread should read only its share.
  return {rows, std::min(panels, round_up(columns, divide_up(threads, rows)))};
}

void run_convolution(const Invocation& call, const Workers& workers) {
  const Convolution job(call);
  if (try_winograd(job, workers)) return;
  const int threads = job.threads(workers);
  const int64_t width = workers.kernels.panel_width;
  const auto [rows, columns] = count_parts(job, width, threads);
  gemm::for_each_block(1, {job.pixels(), rows}, {job.filter_count, columns, width}, threads,
                       [&](int64_t /*matrix*/, const ResultBlock& block, int thread) {
                         convolve_block(job, block, workers, thread);
                       });
}

int64_t convolution_scratch_bytes(const Invocation& call, const Cpu& cpu) {
  const Convolution job(call);
  return std::max(block_scratch_bytes(job, cpu), winograd_scratch_bytes(job, cpu));
}

}  // namespace

extern const CpuKernel convolution_on_cpu = {.run = run_convolution,
                                             .scratch_bytes = convolution_scratch_bytes,
                                             .try_bands = try_convolution_bands,
                                             .band_bytes = convolution_band_bytes};

Windows windows_of(const Invocation& call, const Operand& output) {
  const Operand& x = call.operand(0);
  Windows windows{call.data(x), x.dtype, call.stride(x, 0), call.extent(x, -1), call.stride(x, -1)};
  const int64_t rank = std::ssize(x.shape) - 2;
  for (int64_t i = 0; i < rank; ++i) {
    windows.axes[3 - rank + i] = {call.extent(x, 1 + i), call.extent(output, 1 + i),
                                  call.size(4 * i),      call.size(4 * i + 1),
                                  call.size(4 * i + 2),  call.size(4 * i + 3),
                                  call.stride(x, 1 + i)};
  }
  return windows;
}

Matrix patches_of(const Windows& windows, const Microkernels& kernels, Patches patches) {
  const auto* start = static_cast<const std::byte*>(patches.to);
  if (gathers_rows(windows)) {
    const int64_t line = 64 / size_of(windows.dtype);
    patches.stride = round_up(patches.terms, 2 * line) + line;
    kernels.gather_rows(windows, patches);
    return {start, windows.dtype, patches.stride, 1};
  }
  patches.stride = max_block_pixels + 24;
  kernels.gather_columns(windows, patches);
  return {start, DType::f32, 1, patches.stride};
}

Convolution::Convolution(const Invocation& invocation) : call(&invocation) {
  const Operand& x = call->operand(0);
  const Operand& weights = call->operand(1);
  windows = windows_of(invocation, call->result());
  if (const Operand* padding = call->find(4)) {
    windows.padding = call->data<std::uint8_t>(*padding);
    windows.padding_step = call->stride(*padding, 0);
  }
  images = call->extent(x, 0);
  filter_count = call->extent(weights, 1);
  groups = static_cast<int64_t>(call->attribute("groups"));
  const int64_t filter_bytes = depth() * filter_count * size_of(weights.dtype);
  filters = {call->matrix(&weights), weights.format, depth(), 0,
             filter_bytes * 16 > level2_cache_bytes()};
  is_depthwise = call->attribute("depthwise") != 0;
  finish = {call->find(2) != nullptr ? call->data<float>(call->operand(2)) : nullptr,
            static_cast<float>(call->attribute("low")),
            static_cast<float>(call->attribute("high"))};
  if (!call->arguments().is_transient) result = call->data<float>(call->result());
}

int64_t block_scratch_bytes(const Convolution& job, const Cpu& cpu) {
  const bool is_transient = job.call->arguments().is_transient;
  return method_bytes(job, cpu) + (is_transient ? piece_pixels(job) * job.filter_count * 4 : 0);
}

void convolve_block(const Convolution& job, const ResultBlock& block, const Workers& workers,
                    int thread, int64_t ring_rows) {
  std::byte* const scratch = workers.scratch_of(thread);
  const Cut cut{block.rows(), divide_up(block.rows(), piece_pixels(job))};
  const bool is_narrow = has_narrow_groups(job, workers.kernels.lanes);
  const bool has_strips = suits_strips(job);
  for (int64_t part = 0; part < cut.parts; ++part) {
    const ResultBlock piece{block.row_begin + cut.start(part),
                            block.row_begin + cut.start(part + 1), block.column_begin,
                            block.column_end};
    float* const origin =
        job.call->arguments().is_transient
            ? gemm::origin_for(*job.call, piece, scratch + method_bytes(job, workers))
            : job.result;
    if (job.is_depthwise) {
      const MatrixView<float> filters = job.filters.matrix.as<float>();
      workers.kernels.depthwise(
          job.windows,
          {filters.data, filters.row_stride, job.finish, piece.row_begin, piece.rows(), ring_rows,
           origin + piece.row_begin * job.filter_count, reinterpret_cast<Tap*>(scratch)});
    } else if (is_narrow) {
      convolve_narrow_groups(job, piece, origin, workers, scratch);
    } else if (has_strips) {
      convolve_strips(job, piece, origin, workers, scratch);
    } else {
      const Cut groups{block.column_end - block.column_begin, job.groups};
      for (int64_t group = 0; group < job.groups; ++group) {
        multiply_patches(job,
                         {piece.row_begin, piece.row_end, block.column_begin + groups.start(group),
                          block.column_begin + groups.start(group + 1)},
                         origin, workers, scratch);
      }
    }
    job.call->finish(piece, thread, origin);
  }
}

}  // namespace supple

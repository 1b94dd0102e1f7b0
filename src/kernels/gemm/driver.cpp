#include "kernels/gemm/driver.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "base/thread_pool.h"

namespace supple::gemm {
namespace {

/// A line of the left operand is a little longer than its contents, which spreads lines over the
/// cache's sets.
constexpr int64_t line_floats = depth_block + 16;

/// Scratch memory holds one panel, the same again on its way to being packed, and the left operand.
int64_t panel_bytes(const Cpu& cpu) { return line_floats * cpu.kernels.panel_width * 4; }

/// A 16-bit matrix as f32, with the same axis contiguous.
Matrix widened(const Matrix& matrix, int64_t rows, int64_t columns, const Cpu& cpu, std::byte* to) {
  if (matrix.dtype == DType::f32) return matrix;
  if (matrix.row_stride == 1 && matrix.column_stride != 1)
    return widened(matrix.transposed(), columns, rows, cpu, to).transposed();
  const int64_t lanes = cpu.kernels.lanes;
  const int64_t stride = round_up(columns, lanes) + (columns % 128 == 0 ? lanes : 0);
  for (int64_t row = 0; row < rows; ++row) {
    cpu.kernels.widen(matrix.from(row, 0).data, matrix.dtype, matrix.column_stride, columns,
                      reinterpret_cast<float*>(to) + row * stride);
  }
  return {to, DType::f32, stride, 1};
}

/// Bytes as contiguous rows, each of which can be read to the end of a word.
Matrix in_whole_words(const Matrix& matrix, int64_t rows, int64_t columns, std::byte* to) {
  const int64_t stride = round_up(columns, 64);
  for (int64_t row = 0; row < rows; ++row) {
    const std::byte* from = matrix.from(row, 0).data;
    if (matrix.column_stride == 1) std::memcpy(to + row * stride, from, columns);
    for (int64_t i = 0; matrix.column_stride != 1 && i < columns; ++i)
      to[row * stride + i] = from[i * matrix.column_stride];
  }
  return {to, matrix.dtype, stride, 1};
}

/// A panel has at most a block of words.
void pack_panel(Matrix rhs, const WeightFormat& format, int64_t terms, int64_t columns,
                std::byte* to, const Cpu& cpu, std::byte* scratch) {
  if (rhs.dtype != format.dtype)
    rhs = widened(rhs, terms, columns, cpu, scratch + panel_bytes(cpu));
  kernels_for(format, cpu)
      .pack(rhs.as<void>(), terms, columns, to, round_up(columns, cpu.kernels.lanes));
}

/// A kernel for 16-bit rows reads them a word at a time.
bool has_whole_words(const Matrix& lhs, const WeightFormat& format, int64_t depth) {
  return depth % format.word_terms == 0 && (lhs.dtype == DType::f32 || lhs.column_stride == 1);
}

int64_t bytes_of(const WeightFormat& format, int64_t terms, int64_t columns) {
  return ((terms + format.word_terms - 1) & -format.word_terms) * columns * size_of(format.dtype);
}

class Multiplier {
 public:
  Multiplier(const Product& product, const Cpu& cpu, std::byte* scratch)
      : product_(product),
        rhs_(product.rhs),
        cpu_(cpu),
        scratch_(scratch),
        width_(cpu.kernels.panel_width),
        format_(rhs_.format != nullptr
                    ? *rhs_.format
                    : format_for(product.lhs, rhs_.matrix.dtype, product.depth, cpu)) {
    // Rows that are gathered end with zeros, and integers are copied if they have to be.
    const bool is_padded =
        product.gather != nullptr && product.lhs.dtype != DType::f32 && rhs_.format != nullptr;
    if (is_padded || !is_float(product.lhs.dtype) ||
        has_whole_words(product.lhs, format_, product.depth))
      kernel_ = direct_kernel(product.lhs.dtype, format_, cpu, product.rows);
    if (kernel_ == nullptr && product.depth % format_.word_terms == 0)
      kernel_ = direct_kernel(DType::f32, format_, cpu, product.rows);
    unpacks_ = kernel_ == nullptr;
    if (unpacks_) kernel_ = direct_kernel(DType::f32, f32_weights, cpu);
  }

  void run() const {
    const int64_t element_bytes = size_of(kernel_->lhs);
    const int64_t word_terms = kernel_->lhs == DType::f32 ? 1 : format_.word_terms;
    const int64_t block = depth_block * word_terms;
    PanelProduct panel{.c_stride = product_.sums_stride, .rows = product_.rows};
    const bool pairs = kernel_->multiply_pair != nullptr && product_.rows > 0 &&
                       product_.rows <= max_paired_rows && rhs_.format != nullptr && !unpacks_ &&
                       product_.term_offsets == nullptr;
    int64_t done = 0;
    do {
      panel.depth = std::min(block, product_.depth - done);
      panel.accumulate = done > 0 || product_.accumulate;
      const Matrix lhs = left_operand(done, panel.depth);
      panel.a = lhs.data;
      if (product_.term_offsets != nullptr) panel.a_offsets = product_.term_offsets + done;
      panel.a_row_bytes = lhs.row_stride * element_bytes;
      panel.a_step_bytes = lhs.column_stride * 4;
      const bool is_finished = product_.finish != nullptr && done + panel.depth == product_.depth;
      for (int64_t column = product_.column_begin; column < product_.column_end;
           column += panel.columns) {
        const bool is_pair = pairs && column + 2 * width_ <= product_.column_end;
        panel.columns = is_pair ? 2 * width_ : std::min(width_, product_.column_end - column);
        panel.c = product_.sums + column;
        rhs_.format != nullptr ? find_panel(done, column, panel) : make_panel(done, column, panel);
        Finish finish = is_finished ? *product_.finish : Finish();
        if (finish.bias != nullptr) finish.bias += column;
        panel.finish = is_finished ? &finish : nullptr;
        const int64_t terms =
            std::exchange(panel.depth, (panel.depth + word_terms - 1) & -word_terms);
        is_pair ? kernel_->multiply_pair(panel, bytes_of(format_, rhs_.packed_depth, width_))
                : kernel_->multiply(panel);
        panel.depth = terms;
      }
      done += panel.depth;
    } while (done < product_.depth);
  }

 private:
  [[nodiscard]] Matrix left_operand(int64_t first, int64_t count) const {
    if (count == 0) return {};
    const Matrix lhs =
        product_.gather != nullptr ? (*product_.gather)(first, count) : product_.lhs.from(0, first);
    const bool is_ready = is_float(lhs.dtype)
                              ? lhs.dtype == kernel_->lhs
                              : product_.gather != nullptr || has_whole_words(lhs, format_, count);
    if (is_ready) return lhs;
    SUPPLE_ASSERT(product_.rows <= max_rows);
    std::byte* const room = scratch_ + 2 * panel_bytes(cpu_);
    return is_float(lhs.dtype) ? widened(lhs, product_.rows, count, cpu_, room)
                               : in_whole_words(lhs, product_.rows, count, room);
  }

  void find_panel(int64_t term, int64_t column, PanelProduct& panel) const {
    const int64_t lanes = cpu_.kernels.lanes;
    panel.b_stride = rhs_.packed_columns == 0
                         ? width_
                         : std::min(width_, (rhs_.packed_columns - column + lanes - 1) & -lanes);
    const auto address = [&](int64_t first_term, int64_t first_column) {
      return rhs_.matrix.data + bytes_of(format_, rhs_.packed_depth, first_column) +
             bytes_of(format_, first_term, panel.b_stride);
    };
    panel.b = address(term, column);
    if (rhs_.is_streamed) {
      const int64_t next = column + width_;
      const bool starts_again = next >= product_.column_end && term + panel.depth < product_.depth;
      panel.next_b = starts_again ? address(term + panel.depth, product_.column_begin)
                                  : address(next < product_.column_end ? term : 0, next);
    }
    if (!unpacks_) return;
    kernels_for(format_, cpu_).unpack(panel.b, panel.depth, reinterpret_cast<float*>(scratch_));
    panel.b = scratch_;
  }

  void make_panel(int64_t term, int64_t column, PanelProduct& panel) const {
    const Matrix rhs = rhs_.matrix.from(term, column);
    // One tile of rows reads each element once, so a copy would gain nothing.
    if (panel.rows <= tile_rows && rhs.dtype == DType::f32 && rhs.column_stride == 1 &&
        panel.columns % cpu_.kernels.lanes == 0) {
      panel.b = rhs.data;
      panel.b_stride = rhs.row_stride;
      return;
    }
    pack_panel(rhs, format_, panel.depth, panel.columns, scratch_, cpu_, scratch_);
    panel.b = scratch_;
    panel.b_stride = round_up(panel.columns, cpu_.kernels.lanes);
  }

  const Product& product_;
  const RightOperand& rhs_;
  const Cpu& cpu_;
  std::byte* scratch_;
  int64_t width_;
  const WeightFormat& format_;
  const TileKernel* kernel_ = nullptr;
  bool unpacks_ = false;  ///< Whether each panel is widened to f32 before it is used.
};

}  // namespace

void multiply(const Product& product, const Cpu& cpu, std::byte* scratch) {
  Multiplier(product, cpu, scratch).run();
}

int64_t scratch_bytes(const Cpu& cpu) {
  return 2 * panel_bytes(cpu) + round_up(max_rows, 16) * line_floats * 4;
}

const FormatKernels& kernels_for(const WeightFormat& format, const Cpu& cpu) {
  const auto* found = std::ranges::find(cpu.kernels.formats, &format, &FormatKernels::format);
  SUPPLE_ASSERT(found != std::end(cpu.kernels.formats));
  return *found;
}

const TileKernel* direct_kernel(DType lhs, const WeightFormat& rhs, const Cpu& cpu, int64_t rows) {
  for (const TileKernel& kernel : kernels_for(rhs, cpu).kernels) {
    if (kernel.multiply != nullptr && kernel.lhs == lhs && has_all(cpu.features, kernel.needs) &&
        rows <= kernel.max_rows)
      return &kernel;
  }
  return nullptr;
}

const WeightFormat& format_for(const Matrix& lhs, DType rhs, int64_t depth, const Cpu& cpu) {
  if (!is_float(rhs)) return *format_holding(rhs);
  const WeightFormat* own = lhs.dtype == rhs ? format_holding(rhs) : nullptr;
  const bool is_direct = own != nullptr && has_whole_words(lhs, *own, depth) &&
                         direct_kernel(lhs.dtype, *own, cpu) != nullptr;
  return is_direct ? *own : f32_weights;
}

RightOperand pack(const Matrix& rhs, const WeightFormat& format, int64_t depth, int64_t columns,
                  std::byte* to, const Cpu& cpu, std::byte* scratch) {
  for (int64_t column = 0; column < columns; column += cpu.kernels.panel_width) {
    const int64_t count = std::min(cpu.kernels.panel_width, columns - column);
    for (int64_t term = 0; term < depth; term += depth_block) {
      const int64_t offset = bytes_of(format, depth, column) +
                             bytes_of(format, term, round_up(count, cpu.kernels.lanes));
      pack_panel(rhs.from(term, column), format, std::min(depth_block, depth - term), count,
                 to + offset, cpu, scratch);
    }
  }
  return {{to}, &format, depth, columns};
}

int threads_for_products(int64_t matrices, int64_t rows, int64_t columns, int64_t depth,
                         const Workers& workers) {
  // Even one row waits on memory for as long as a whole tile computes, and storing a sum counts as
  // eight of its terms.
  const auto outputs = static_cast<double>(matrices * std::max(rows, tile_rows) * columns);
  return threads_for(
      outputs * static_cast<double>(depth + 8) / static_cast<double>(workers.kernels.lanes),
      workers.threads);
}

void for_each_block(int64_t matrices, Cut rows, Cut columns, int threads,
                    FunctionRef<void(int64_t, const ResultBlock&, int)> visit) {
  parallel_for(matrices * rows.parts * columns.parts, threads, [&](int64_t task, int thread) {
    const int64_t row = task / columns.parts % rows.parts;
    const int64_t column = task % columns.parts;
    visit(task / columns.parts / rows.parts,
          {rows.start(row), rows.start(row + 1), columns.start(column), columns.start(column + 1)},
          thread);
  });
}

float* origin_for(const Invocation& call, const ResultBlock& block, std::byte* scratch) {
  if (!call.arguments().is_transient) return call.data<float>(call.result());
  return reinterpret_cast<float*>(scratch) - block.row_begin * call.stride(call.result(), -2) -
         block.column_begin;
}

}  // namespace supple::gemm

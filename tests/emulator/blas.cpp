// Stands in for cuBLASLt, by the definitions in its manual.
#include <cmath>
#include <numbers>

#include "descriptor.h"

namespace supple::emulator {
namespace {

/// Asked for so that the caller has to provide it.
constexpr size_t workspace_bytes = 512;

struct Layout : Descriptor {
  DType dtype = DType::f32;
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t leading = 0;
};

/// A matrix after its transposition, if it has one.
struct Operand {
  Operand(const Layout& layout, const void* data, int operation)
      : first(data),
        dtype(layout.dtype),
        rows(layout.rows),
        columns(layout.columns),
        column_stride(layout.leading),
        batch(layout.one<std::int32_t>(CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT)),
        batch_stride(layout.one<int64_t>(CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET)) {
    if (operation == CUBLAS_OP_N) return;
    std::swap(rows, columns);
    std::swap(row_stride, column_stride);
  }

  [[nodiscard]] int64_t offset(int64_t matrix, int64_t row, int64_t column) const {
    return matrix * batch_stride + row * row_stride + column * column_stride;
  }

  const void* first;
  DType dtype;
  int64_t rows;
  int64_t columns;
  int64_t row_stride = 1;
  int64_t column_stride;
  int64_t batch;
  int64_t batch_stride;
};

double activate(double x, std::uint32_t epilogue) {
  if ((epilogue & CUBLASLT_EPILOGUE_RELU) != 0) return x > 0 ? x : 0;  // It drops a NaN.
  if ((epilogue & CUBLASLT_EPILOGUE_GELU) == 0) return x;
  return x / 2 * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x)));
}

void multiply(const Operand& a, const Operand& b, const Operand& d, const void* bias,
              std::uint32_t epilogue) {
  for (int64_t position = 0; position < d.batch * d.columns * d.rows; ++position) {
    const int64_t row = position % d.rows;
    const int64_t column = position / d.rows % d.columns;
    const int64_t matrix = position / d.rows / d.columns;
    double total = (epilogue & CUBLASLT_EPILOGUE_BIAS) != 0 ? read(d.dtype, bias, row) : 0;
    for (int64_t i = 0; i < a.columns; ++i)
      total += read(a.dtype, a.first, a.offset(matrix, row, i)) *
               read(b.dtype, b.first, b.offset(matrix, i, column));
    write(d.dtype, const_cast<void*>(d.first), d.offset(matrix, row, column),
          activate(total, epilogue));
  }
}

}  // namespace

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" const char* cublasLtGetStatusString(int /*status*/) {
  return "an error in the emulated cuBLASLt";
}

int cublasLtCreate(Handle* handle) {
  require_context();
  return create(handle, Descriptor());
}

int cublasLtMatmulDescCreate(Handle* handle, int computed, int scale) {
  require((computed == CUBLAS_COMPUTE_64F) == (scale == CUDA_R_64F),
          "the scales have the type that is computed in");
  return create(handle, Descriptor{scale});
}

int cublasLtMatmulDescSetAttribute(Handle handle, int attribute, const void* value, size_t bytes) {
  return at(handle).set(attribute, value, bytes);
}
int cublasLtMatmulDescDestroy(Handle handle) { return destroy<Descriptor>(handle); }

int cublasLtMatrixLayoutCreate(Handle* handle, int type, std::uint64_t rows, std::uint64_t columns,
                               int64_t leading) {
  const std::map<int, DType> dtypes = {{CUDA_R_16F, DType::f16},
                                       {CUDA_R_16BF, DType::bf16},
                                       {CUDA_R_32F, DType::f32},
                                       {CUDA_R_64F, DType::f64}};
  const Layout layout{
      {}, dtypes.at(type), static_cast<int64_t>(rows), static_cast<int64_t>(columns), leading};
  require(rows > 0 && columns > 0 && leading >= layout.rows,
          "a matrix is not empty, and its columns do not overlap");
  return create(handle, layout);
}

int cublasLtMatrixLayoutSetAttribute(Handle handle, int attribute, const void* value,
                                     size_t bytes) {
  return at<Layout>(handle).set(attribute, value, bytes);
}
int cublasLtMatrixLayoutDestroy(Handle handle) { return destroy<Layout>(handle); }

int cublasLtMatmulPreferenceCreate(Handle* handle) { return create(handle, Descriptor()); }
int cublasLtMatmulPreferenceSetAttribute(Handle handle, int attribute, const void* value,
                                         size_t bytes) {
  return at(handle).set(attribute, value, bytes);
}
int cublasLtMatmulPreferenceDestroy(Handle handle) { return destroy<Descriptor>(handle); }

/// The algorithm relies on all the alignment that it is promised.
int cublasLtMatmulAlgoGetHeuristic(Handle /*handle*/, Handle /*operation*/, Handle /*a*/,
                                   Handle /*b*/, Handle /*c*/, Handle /*d*/, Handle preference,
                                   int wanted, MatmulChoice* choices, int* count) {
  require(
      wanted > 0 && at(preference).one<std::uint64_t>(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES) >=
                        workspace_bytes,
      "a matmul may have a workspace");
  constexpr int not_supported = 15;
  if (declines()) return not_supported;
  const auto promised = [&](int attribute) { return at(preference).one<std::uint32_t>(attribute); };
  *choices = {{promised(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES),
               promised(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES),
               promised(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES)},
              workspace_bytes};
  *count = 1;
  return 0;
}

int cublasLtMatmul(Handle /*handle*/, Handle operation, const void* alpha, const void* a_data,
                   Handle a_layout, const void* b_data, Handle b_layout, const void* beta,
                   const void* /*c_data*/, Handle /*c_layout*/, void* d_data, Handle d_layout,
                   const MatmulAlgorithm* algorithm, void* workspace, size_t bytes, Handle stream) {
  const auto lock = lock_gpu();
  const Descriptor& asked = at(operation);
  const Operand a(at<Layout>(a_layout), a_data,
                  asked.one<std::int32_t>(CUBLASLT_MATMUL_DESC_TRANSA));
  const Operand b(at<Layout>(b_layout), b_data,
                  asked.one<std::int32_t>(CUBLASLT_MATMUL_DESC_TRANSB));
  const Operand d(at<Layout>(d_layout), d_data, CUBLAS_OP_N);
  const DType scale = asked.kind == CUDA_R_64F ? DType::f64 : DType::f32;
  require(read(scale, alpha, 0) == 1 && read(scale, beta, 0) == 0, "a matmul's scales are 1 and 0");
  require(a.rows == d.rows && b.columns == d.columns && a.columns == b.rows && a.batch == d.batch &&
              b.batch == d.batch,
          "a matmul's sizes agree");
  require(a.dtype == b.dtype && (d.dtype == a.dtype || d.dtype == scale) &&
              (a.dtype == DType::f64) == (scale == DType::f64),
          "a matmul's types go together");
  const std::array operands = {a_data, b_data, d.first};
  for (size_t i = 0; i < operands.size(); ++i)
    require(is_aligned(operands[i], static_cast<int64_t>((*algorithm)[i])),
            "a matrix is as aligned as was promised");
  require(bytes >= workspace_bytes && is_aligned(workspace, 256), "a matmul has its workspace");
  enqueue(stream, [=, bias = asked.one<const void*>(CUBLASLT_MATMUL_DESC_BIAS_POINTER),
                   epilogue = asked.one<std::uint32_t>(CUBLASLT_MATMUL_DESC_EPILOGUE)] {
    require(is_on_gpu(workspace) && is_on_gpu(a.first) && is_on_gpu(b.first) && is_on_gpu(d.first),
            "a matmul's memory is on the GPU");
    multiply(a, b, d, bias, epilogue);
  });
  return 0;
}

}  // namespace supple::emulator

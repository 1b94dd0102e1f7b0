// Matrix products, through cuBLASLt. Its matrices are column-major, so it is asked for the
// transposed product: its A is our right operand, and its B our left. A kernel of ours takes what
// it declines.
#include <algorithm>

#include "base/counters.h"
#include "base/integers.h"
#include "kernels/cuda/queue.h"
#include "kernels/cuda/recipes.h"
#include "kernels/table.h"

namespace supple::cuda {
namespace {

constexpr size_t max_blas_workspace_bytes = size_t{32} << 20;
/// Some kernels put the batch on an axis of the grid that has 16 bits.
constexpr int64_t max_batch = 32768;
constexpr std::uintptr_t most_alignment = 256;

/// Column-major matrices, as they are in memory.
struct BlasMatrix {
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t leading = 0;
  int64_t batch_stride = 0;
  std::int32_t operation = CUBLAS_OP_N;
  std::uint32_t alignment = 0;

  auto operator<=>(const BlasMatrix&) const = default;
};

struct MatmulProblem {
  BlasMatrix a;
  BlasMatrix b;
  BlasMatrix d;
  std::int32_t batch = 1;
  DType dtype = DType::f32;
  DType result_dtype = DType::f32;
  std::uint32_t epilogue = CUBLASLT_EPILOGUE_DEFAULT;
  std::uint32_t bias_alignment = 0;

  auto operator<=>(const MatmulProblem&) const = default;
};

struct MatmulRecipe {
  Owned operation;
  Owned a;
  Owned b;
  Owned d;
  MatmulChoice choice{};
  bool is_declined = false;
};

struct Library {
  Library() { blas().cublasLtCreate(&handle); }

  std::mutex mutex;  ///< A recipe holds the bias of the call that is using it.
  Handle handle = nullptr;
  Recipes<MatmulProblem, MatmulRecipe> recipes;
};

int data_type(DType dtype) {
  switch (dtype) {
    case DType::f16: return CUDA_R_16F;
    case DType::bf16: return CUDA_R_16BF;
    case DType::f32: return CUDA_R_32F;
    default: return CUDA_R_64F;
  }
}

std::uint32_t alignment_of(const void* address) {
  const std::uintptr_t bits = reinterpret_cast<std::uintptr_t>(address) | most_alignment;
  return bits & -bits;
}

/// The tensor's matrices transposed, if cuBLASLt can read them where they are.
std::optional<BlasMatrix> as_matrix(const Tensor& tensor) {
  const size_t batch_rank = tensor.rank() - 2;
  std::optional<int64_t> batch_stride;
  int64_t inside = 1;
  for (size_t axis = batch_rank; axis-- > 0; inside *= tensor.shape()[axis]) {
    if (tensor.shape()[axis] == 1) continue;
    if (!batch_stride) batch_stride = tensor.strides()[axis];
    if (*batch_stride < 0 || tensor.strides()[axis] != *batch_stride * inside) return std::nullopt;
  }
  for (const int operation : {CUBLAS_OP_N, CUBLAS_OP_T}) {
    const size_t near = batch_rank + (operation == CUBLAS_OP_N ? 1 : 0);
    const size_t far = 2 * batch_rank + 1 - near;
    const int64_t rows = tensor.shape()[near];
    const int64_t columns = tensor.shape()[far];
    const int64_t leading = columns == 1 ? rows : tensor.strides()[far];
    if ((rows == 1 || tensor.strides()[near] == 1) && leading >= rows)
      return BlasMatrix{
          rows, columns, leading, batch_stride.value_or(0), operation, alignment_of(tensor.data())};
  }
  return std::nullopt;
}

BlasMatrix readable(Queue& queue, Tensor& operand) {
  if (const std::optional<BlasMatrix> matrix = as_matrix(operand)) return *matrix;
  operand = queue.clone(operand);
  return as_matrix(operand).value();
}

template <class Value>
void set(const Function<Handle, int, const void*, size_t>& setter, const Owned& object,
         int attribute, Value value) {
  setter(object.get(), attribute, static_cast<const void*>(&value), sizeof(Value));
}

Owned layout_of(const BlasMatrix& matrix, DType dtype, std::int32_t batch) {
  const Blas& api = blas();
  Owned layout = make_owned(api.cublasLtMatrixLayoutCreate, api.cublasLtMatrixLayoutDestroy,
                            data_type(dtype), matrix.rows, matrix.columns, matrix.leading);
  set(api.cublasLtMatrixLayoutSetAttribute, layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, batch);
  set(api.cublasLtMatrixLayoutSetAttribute, layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET,
      matrix.batch_stride);
  return layout;
}

MatmulRecipe matmul_recipe(Handle handle, const MatmulProblem& problem, const void* bias) {
  const Blas& api = blas();
  // These ways of computing allow neither TF32 nor 16-bit sums.
  const bool is_double = problem.dtype == DType::f64;
  MatmulRecipe recipe{make_owned(api.cublasLtMatmulDescCreate, api.cublasLtMatmulDescDestroy,
                                 is_double ? CUBLAS_COMPUTE_64F : CUBLAS_COMPUTE_32F,
                                 is_double ? CUDA_R_64F : CUDA_R_32F),
                      layout_of(problem.a, problem.dtype, problem.batch),
                      layout_of(problem.b, problem.dtype, problem.batch),
                      layout_of(problem.d, problem.result_dtype, problem.batch)};
  const auto describe = [&](int attribute, auto value) {
    set(api.cublasLtMatmulDescSetAttribute, recipe.operation, attribute, value);
  };
  describe(CUBLASLT_MATMUL_DESC_TRANSA, problem.a.operation);
  describe(CUBLASLT_MATMUL_DESC_TRANSB, problem.b.operation);
  describe(CUBLASLT_MATMUL_DESC_EPILOGUE, problem.epilogue);
  describe(CUBLASLT_MATMUL_DESC_BIAS_POINTER, bias);

  const Owned preference =
      make_owned(api.cublasLtMatmulPreferenceCreate, api.cublasLtMatmulPreferenceDestroy);
  const auto prefer = [&](int attribute, auto value) {
    set(api.cublasLtMatmulPreferenceSetAttribute, preference, attribute, value);
  };
  prefer(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, max_blas_workspace_bytes);
  // A split sum is then joined at full precision and in a fixed order.
  prefer(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
         std::uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});
  prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, problem.a.alignment);
  prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, problem.b.alignment);
  prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, problem.d.alignment);
  prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, problem.d.alignment);
  int count = 0;
  const int status = api.cublasLtMatmulAlgoGetHeuristic.unchecked(
      handle, recipe.operation.get(), recipe.a.get(), recipe.b.get(), recipe.d.get(),
      recipe.d.get(), preference.get(), 1, &recipe.choice, &count);
  recipe.is_declined = status != 0 || count == 0;
  return recipe;
}

/// The strides of the row-major matrices that `matrix` describes the transposes of.
ProductShape::Strides row_major_strides(const BlasMatrix& matrix) {
  if (matrix.operation == CUBLAS_OP_N) return {matrix.batch_stride, matrix.leading, 1};
  return {matrix.batch_stride, 1, matrix.leading};
}

void multiply_in_tiles(Queue& queue, size_t code, const MatmulProblem& problem, const void* a,
                       const void* b, const void* bias, void* d) {
  const ProductShape shape{
      .rows = problem.d.columns,
      .columns = problem.d.rows,
      .depth = problem.b.operation == CUBLAS_OP_N ? problem.b.rows : problem.b.columns,
      .is_wide = problem.result_dtype != problem.dtype ? 1 : 0,
      .gelu = problem.epilogue & CUBLASLT_EPILOGUE_GELU,
      .lhs = row_major_strides(problem.b),
      .rhs = row_major_strides(problem.a),
      .result = row_major_strides(problem.d)};
  const int64_t tiles = problem.batch * divide_up(shape.rows, Grid::tile_side) *
                        divide_up(shape.columns, Grid::tile_side);
  queue.launch(code, launch_shape({Grid::Mapping::tiles}, tiles, 0), d, b, a, bias, shape);
}

/// Returns false, having done nothing, if cuBLASLt has no algorithm for it.
bool try_blas(Queue& queue, const MatmulProblem& problem, const void* a, const void* b,
              const void* bias, void* d) {
  static constexpr std::array<double, 2> doubles = {0, 1};
  static constexpr std::array<float, 2> floats = {0, 1};
  const auto scale = [&](size_t value) -> const void* {
    if (problem.dtype == DType::f64) return &doubles[value];
    return &floats[value];
  };
  Library& library = state_of<Library>(queue.gpu());
  std::unique_lock lock(library.mutex);
  const MatmulRecipe recipe =
      library.recipes.find(problem, [&] { return matmul_recipe(library.handle, problem, bias); });
  // The caller's allocator may take locks of its own.
  lock.unlock();
  if (recipe.is_declined) return false;
  const Owned workspace =
      allocate(queue.gpu(), static_cast<int64_t>(recipe.choice.workspace_bytes));
  lock.lock();
  if (bias != nullptr)
    set(blas().cublasLtMatmulDescSetAttribute, recipe.operation, CUBLASLT_MATMUL_DESC_BIAS_POINTER,
        bias);
  blas().cublasLtMatmul(library.handle, recipe.operation.get(), scale(1), a, recipe.a.get(), b,
                        recipe.b.get(), scale(0), d, recipe.d.get(), d, recipe.d.get(),
                        &recipe.choice.algorithm, workspace.get(), recipe.choice.workspace_bytes,
                        queue.stream());
  lock.unlock();
  queue.note_launch();
  return true;
}

}  // namespace

void run_matmul(const Invocation& call, Queue& queue, FaultWatch& /*faults*/) {
  const Device device = queue.gpu().device;
  Tensor lhs = call.tensor(call.operand(0), device);
  Tensor rhs = call.tensor(call.operand(1), device);
  const Tensor result = call.tensor(call.result(), device);
  const Operand* bias = call.find(2);
  if (lhs.element_count() == 0 && bias == nullptr) return queue.fill_with_zeros(result);
  Tensor addend = bias != nullptr ? call.tensor(*bias, device) : Tensor();
  if (bias != nullptr && !(addend.is_dense() && is_aligned(addend.data(), 16)))
    addend = queue.clone(addend);
  MatmulProblem problem{readable(queue, rhs),
                        readable(queue, lhs),
                        as_matrix(result).value(),
                        1,
                        lhs.dtype(),
                        result.dtype(),
                        0,
                        alignment_of(addend.data())};
  if (bias != nullptr) problem.epilogue |= CUBLASLT_EPILOGUE_BIAS;
  if (call.attribute("gelu") != 0) problem.epilogue |= CUBLASLT_EPILOGUE_GELU;
  if (problem.epilogue == 0) problem.epilogue = CUBLASLT_EPILOGUE_DEFAULT;

  const int64_t batch = result.element_count() / (problem.d.rows * problem.d.columns);
  for (int64_t first = 0; first < batch; first += max_batch) {
    problem.batch = static_cast<std::int32_t>(std::min(max_batch, batch - first));
    const auto start = [&](const Tensor& tensor, const BlasMatrix& matrix) {
      return tensor.data() + first * matrix.batch_stride * size_of(tensor.dtype());
    };
    const void* a = start(rhs, problem.a);
    const void* b = start(lhs, problem.b);
    void* d = start(result, problem.d);
    if (at_place([&] { return strformat("matmul of {} and {}", lhs, rhs); },
                 [&] { return try_blas(queue, problem, a, b, addend.data(), d); }))
      continue;
    count_fallback("cuBLASLt matmul: it has no algorithm");
    multiply_in_tiles(queue, call.arguments().gpu_codes.at(0), problem, a, b, addend.data(), d);
  }
}

}  // namespace supple::cuda

// `matmul` and `matmul_bytes`, on a GPU `dense`, and `matmul_blocks`.
#include <algorithm>

#include "library/descriptor.h"

namespace supple::library {
namespace {

/// A small product's right operand has at most this many elements, so it stays in cache.
constexpr int64_t max_small_matrix = 1 << 15;
/// A task has up to 256 columns. The rest spreads its rows over the cache's sets.
constexpr int64_t transient_columns = 272;

CallDraft draft_matmul(const Node& node, StridedView lhs, StridedView rhs) {
  Shape rows(lhs.shape.begin(), lhs.shape.end() - 1);
  // With one right operand for the whole batch, evenly spaced rows make one tall matrix.
  const bool is_shared =
      std::all_of(rhs.strides.begin(), rhs.strides.end() - 2, [](Expr s) { return s == 0; });
  if (const std::optional<Expr> stride = merged_stride(rows, lhs.strides); stride && is_shared) {
    rows = {element_count(rows)};
    lhs.shape = {rows[0], lhs.shape.back()};
    lhs.strides = {*stride, lhs.strides.back()};
    for (Shape* sizes : {&rhs.shape, &rhs.strides}) sizes->erase(sizes->begin(), sizes->end() - 2);
  }
  rows.push_back(rhs.shape.back());
  return {"matmul", {std::move(lhs), std::move(rhs)}, row_major(node, rows)};
}

CallDraft matmul_for_cpu(const Node& node, Layouts& layouts, Isa isa) {
  const auto matrices = [&](Value operand) {
    return layouts.view(operand, with_batch(node, operand), Reads::halves_too);
  };
  const Value rhs = node.operands[1];
  const auto packed = packed_view(rhs, with_batch(node, rhs), panel_width_of(isa));
  const StridedView lhs = matrices(node.operands[0]);
  CallDraft call = draft_matmul(node, lhs, packed ? *packed : matrices(rhs));
  call.transient_stride = transient_columns;
  call.has_independent_rows =
      element_count(std::span(rhs.shape()).last(2)).range().high <= max_small_matrix;
  return call;
}

/// A matrix for cuBLASLt has one contiguous axis, and one stride for all of its batch. The kernel
/// copies any other.
StridedView blas_matrices(const Node& node, Value operand, Layouts& layouts) {
  const Shape shape = with_batch(node, operand);
  const size_t batch = shape.size() - 2;
  const auto suit = [&](const Shape& strides) {
    const auto is_contiguous = [&](size_t axis) { return strides[axis] == 1 || shape[axis] == 1; };
    return (is_contiguous(batch) || is_contiguous(batch + 1)) &&
           merged_stride(std::span(shape).first(batch), strides);
  };
  return layouts.view_that_suits(operand, shape, Reads::own_dtype, suit,
                                 first_axes(operand.rank()));
}

CallDraft matmul_for_gpu(const Node& node, Layouts& layouts) {
  SUPPLE_ASSERT(!node.attributes.relu);
  const StridedView lhs = blas_matrices(node, node.operands[0], layouts);
  CallDraft call = draft_matmul(node, lhs, blas_matrices(node, node.operands[1], layouts));
  if (node.op == Op::dense && node.operands[2])
    call.operands.push_back(layouts.dense_in_order(node.operands[2], {0}));
  call.attributes = {{"gelu", node.attributes.gelu}};
  call.gpu_kernels = {{"multiply", node.operands[0].dtype()}};
  return call;
}

CallDraft matmul_blocks_for_cpu(const Node& node, Layouts& layouts, Isa isa) {
  const auto as_rows = [](const Shape& shape) {
    return Shape{element_count(std::span(shape).first(shape.size() - 1)), shape.back()};
  };
  CallDraft call{
      "matmul_blocks", {}, row_major(node, as_rows(node.types[0].shape)), {node.attributes.step}};
  for (size_t i = 0; i < node.operands.size(); ++i) {
    const Value operand = node.operands[i];
    if (!operand || i == 0 || i > 3) {
      call.operands.push_back(operand ? layouts.dense(operand, as_rows(operand.shape()))
                                      : StridedView());
    } else if (const auto packed = packed_view(operand, operand.shape(), panel_width_of(isa))) {
      call.operands.push_back(*packed);
    } else {
      fail("{}: its weights must be constants", place_of(node));
    }
  }
  call.transient_stride = transient_columns;
  return call;
}

Expr matmul_operations(const Node& node) {
  return 2 * element_count(node.types[0].shape) * node.operands[0].shape().back();
}

}  // namespace

const Descriptor matmul_blocks = {.on_cpu = matmul_blocks_for_cpu, .operations = matmul_operations};
const Descriptor matmul = {matmul_for_cpu, matmul_for_gpu, matmul_operations};

}  // namespace supple::library

#include "passes/weights/snapshot_constants.h"

#include <algorithm>

#include "base/files.h"
#include "base/memory.h"
#include "ir/constant.h"
#include "ir/rewrite.h"

namespace supple {
namespace {

/// Copies a few megabytes at a time, so that a large table is never resident twice.
Tensor snapshot(const Tensor& source) {
  constexpr int64_t chunk_bytes = 4 << 20;
  if (source.byte_count() <= chunk_bytes) return source.clone();
  const std::shared_ptr<std::byte> memory = allocate_pages(source.byte_count());
  const int64_t rows = source.shape()[0];
  const int64_t row_bytes = source.byte_count() / rows;
  const int64_t chunk_rows = divide_up(chunk_bytes, row_bytes);
  for (int64_t row = 0; row < rows; row += chunk_rows) {
    Dims shape = source.shape();
    shape[0] = std::min(chunk_rows, rows - row);
    source.view(shape, source.strides(), row * source.strides()[0])
        .copy_to(memory.get() + row * row_bytes);
    release_mapped_pages(source);
  }
  return Tensor::borrow(source.dtype(), source.shape(), memory.get(), memory);
}

}  // namespace

Graph snapshot_constants(const Graph& graph) {
  return rewrite_values(graph, [](Value value) -> Value {
    const Tensor* tensor = constant_of(value);
    if (tensor == nullptr || (tensor->is_dense() && tensor->owner() && !is_mapped(*tensor)))
      return {};
    Attributes attributes = value.attributes();
    attributes.value = snapshot(*tensor);
    return value.graph().add(value.op(), {}, std::move(attributes));
  });
}

}  // namespace supple

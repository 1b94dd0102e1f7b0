// One call of a library kernel: its arguments with their values, and the threads that it gets.
#pragma once

#include "base/function_ref.h"
#include "base/integers.h"
#include "kernels/arguments.h"
#include "kernels/microkernels.h"
#include "supple/tensor.h"

namespace supple {

/// A matrix of any dtype. Strides count elements. An absent one has no data, and stays absent.
struct Matrix {
  [[nodiscard]] Matrix from(int64_t row, int64_t column) const {
    return {data + (row * row_stride + column * column_stride) * size_of(dtype), dtype, row_stride,
            column_stride};
  }
  [[nodiscard]] Matrix transposed() const { return {data, dtype, column_stride, row_stride}; }
  template <class Element>
  [[nodiscard]] MatrixView<Element> as() const {
    return {reinterpret_cast<const Element*>(data), row_stride, column_stride};
  }

  const std::byte* data = nullptr;
  DType dtype = DType::f32;
  int64_t row_stride = 0;
  int64_t column_stride = 0;
};

/// A rectangle of a result. Its rows count through all the axes but the last.
struct ResultBlock {
  [[nodiscard]] int64_t rows() const { return row_end - row_begin; }

  int64_t row_begin = 0;
  int64_t row_end = 0;
  int64_t column_begin = 0;
  int64_t column_end = 0;
};

struct Cpu {
  const Microkernels& kernels;
  CpuFeatures features = feature::none;
};

struct Workers : Cpu {
  [[nodiscard]] std::byte* scratch_of(int thread) const {
    return scratch + thread * scratch_stride;
  }

  int threads = 1;
  std::byte* scratch = nullptr;
  int64_t scratch_stride = 0;
};

class Invocation {
 public:
  /// Takes a block, the thread, and where the result would start if all of it lay as the block
  /// does.
  using Epilogue = FunctionRef<void(const ResultBlock&, int, float*)>;

  /// `epilogue` may be null. All four must outlive it.
  Invocation(const Arguments& arguments, std::span<const int64_t> values,
             std::span<std::byte* const> buffers, const Epilogue* epilogue = nullptr)
      : arguments_(arguments), values_(values), buffers_(buffers), epilogue_(epilogue) {}

  [[nodiscard]] const Arguments& arguments() const { return arguments_; }
  [[nodiscard]] const Operand& result() const { return arguments_.result; }
  /// Null if it is absent.
  [[nodiscard]] const Operand* find(size_t position) const {
    const auto& operands = arguments_.operands;
    return position < operands.size() && operands[position] ? &*operands[position] : nullptr;
  }
  [[nodiscard]] const Operand& operand(size_t position) const {
    return arguments_.operands.at(position).value();
  }
  [[nodiscard]] int64_t size(size_t position) const { return values_[arguments_.sizes[position]]; }
  /// 0 if there is none of this name.
  [[nodiscard]] double attribute(std::string_view name) const;

  /// A negative axis counts from the end, here and in the next.
  [[nodiscard]] int64_t extent(const Operand& operand, int64_t axis) const {
    return values_[(axis < 0 ? operand.shape.end() : operand.shape.begin())[axis]];
  }
  [[nodiscard]] int64_t stride(const Operand& operand, int64_t axis) const {
    return values_[(axis < 0 ? operand.strides.end() : operand.strides.begin())[axis]];
  }
  template <class Element = std::byte>
  [[nodiscard]] Element* data(const Operand& operand) const {
    return reinterpret_cast<Element*>(buffers_[operand.buffer] +
                                      values_[operand.offset] * size_of(operand.dtype));
  }
  [[nodiscard]] Tensor tensor(const Operand& operand, Device device) const;

  /// How many matrices its leading axes hold.
  [[nodiscard]] int64_t matrix_count(const Operand& operand) const;
  /// The one at a row-major position among them. The operand may be null.
  [[nodiscard]] Matrix matrix(const Operand* operand, int64_t position = 0) const;

  /// Runs the generated epilogue, if there is one, on a block that is still in cache.
  void finish(const ResultBlock& block, int thread, float* origin) const {
    if (epilogue_ != nullptr) (*epilogue_)(block, thread, origin);
  }
  [[noreturn]] void fail_with_index(int64_t index) const {
    throw_failure(arguments_.failure.value(), index, values_);
  }

 private:
  const Arguments& arguments_;
  std::span<const int64_t> values_;
  std::span<std::byte* const> buffers_;
  const Epilogue* epilogue_;
};

}  // namespace supple

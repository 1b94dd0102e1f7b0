#include "kernels/invocation.h"

#include "base/index_error.h"

namespace supple {

void throw_failure(const KernelFailure& failure, int64_t value, std::span<const int64_t> values) {
  if (!failure.limit) fail("{}: integer division by zero", failure.place);
  fail_at(failure.place, bad_index(value, values[*failure.limit]));
}

double Invocation::attribute(std::string_view name) const {
  for (const auto& [given, value] : arguments_.attributes) {
    if (given == name) return value;
  }
  return 0;
}

Tensor Invocation::tensor(const Operand& operand, Device device) const {
  Dims shape;
  Dims strides;
  for (const Slot slot : operand.shape) shape.push_back(values_[slot]);
  for (const Slot slot : operand.strides) strides.push_back(values_[slot]);
  return Tensor::borrow(operand.dtype, {}, data(operand), {}, device).view(shape, strides);
}

int64_t Invocation::matrix_count(const Operand& operand) const {
  int64_t count = 1;
  for (int64_t axis = 0; axis + 2 < std::ssize(operand.shape); ++axis)
    count *= extent(operand, axis);
  return count;
}

Matrix Invocation::matrix(const Operand* operand, int64_t position) const {
  if (operand == nullptr) return {};
  int64_t offset = 0;
  for (int64_t axis = std::ssize(operand->shape) - 3; axis >= 0 && position > 0; --axis) {
    const int64_t rest = axis == 0 ? 0 : position / extent(*operand, axis);
    offset += (position - rest * extent(*operand, axis)) * stride(*operand, axis);
    position = rest;
  }
  return {data(*operand) + offset * size_of(operand->dtype), operand->dtype, stride(*operand, -2),
          stride(*operand, -1)};
}

}  // namespace supple

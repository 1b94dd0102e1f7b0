#include "supple/tensor.h"

#include <algorithm>
#include <cstring>

#include "base/integers.h"
#include "base/memory.h"

namespace supple {
namespace {

template <size_t Bytes>
void copy_strided(std::byte* to, const std::byte* from, int64_t count, int64_t stride) {
  constexpr auto width = static_cast<int64_t>(Bytes);
  for (int64_t i = 0; i < count; ++i) std::memcpy(to + i * width, from + i * stride * width, Bytes);
}

void copy_row(std::byte* to, const std::byte* from, int64_t count, int64_t stride, int64_t width) {
  if (stride == 1) {
    std::memcpy(to, from, count * width);
    return;
  }
  switch (width) {
    case 1: return copy_strided<1>(to, from, count, stride);
    case 2: return copy_strided<2>(to, from, count, stride);
    case 4: return copy_strided<4>(to, from, count, stride);
    default: return copy_strided<8>(to, from, count, stride);
  }
}

/// Copies the axes from `axis` on, and returns the end of what it wrote.
std::byte* copy_axes(const Tensor& tensor, size_t axis, std::byte* to, const std::byte* from) {
  const int64_t width = size_of(tensor.dtype());
  const int64_t count = tensor.shape()[axis];
  const int64_t stride = tensor.strides()[axis];
  if (axis + 1 == tensor.rank()) {
    copy_row(to, from, count, stride, width);
    return to + count * width;
  }
  for (int64_t i = 0; i < count; ++i)
    to = copy_axes(tensor, axis + 1, to, from + i * stride * width);
  return to;
}

bool is_row_major(const Tensor& tensor) {
  int64_t expected = 1;
  for (size_t axis = tensor.rank(); axis-- > 0;) {
    if (tensor.shape()[axis] != 1 && tensor.strides()[axis] != expected) return false;
    expected *= tensor.shape()[axis];
  }
  return true;
}

}  // namespace

Dims::Dims(std::initializer_list<int64_t> values) : Dims(std::span(values)) {}

Dims::Dims(std::span<const int64_t> values) {
  for (const int64_t value : values) push_back(value);
}

void Dims::push_back(int64_t value) {
  if (size_ == max_rank) fail("a tensor may have at most {} axes", max_rank);
  values_[size_++] = value;
}

std::string to_string(const Dims& dims) { return "[" + join(dims) + "]"; }

Tensor Tensor::empty(DType dtype, const Dims& shape) {
  Tensor tensor = borrow(dtype, shape, nullptr);
  std::shared_ptr<std::byte> memory = allocate(tensor.byte_count());
  tensor.data_ = memory.get();
  tensor.owner_ = std::move(memory);
  return tensor;
}

Tensor Tensor::borrow(DType dtype, const Dims& shape, const void* data,
                      std::shared_ptr<const void> owner, Device device) {
  Tensor tensor;
  tensor.device_ = device;
  tensor.dtype_ = dtype;
  // Size by size: a wide copy would have to wait for the caller's narrow stores.
  for (const int64_t size : shape) {
    tensor.shape_.push_back(size);
    tensor.strides_.push_back(0);
  }
  tensor.data_ = const_cast<void*>(data);
  tensor.owner_ = std::move(owner);
  int64_t stride = 1;
  for (size_t axis = shape.size(); axis-- > 0;) {
    if (shape[axis] < 0) fail("the shape {} has a negative size", shape);
    tensor.strides_[axis] = stride;
    stride = checked_mul(stride, std::max<int64_t>(shape[axis], 1));
  }
  checked_mul(stride, size_of(dtype));  // So that no count of elements or bytes can overflow.
  return tensor;
}

Tensor Tensor::view(const Dims& shape, const Dims& strides, int64_t offset) const {
  if (shape.size() != strides.size()) fail("the shape {} cannot have strides {}", shape, strides);
  Tensor result = borrow(dtype_, shape, data() + offset * size_of(dtype_), owner_, device_);
  result.strides_ = strides;
  return result;
}

Tensor Tensor::clone() const {
  Tensor result = empty(dtype_, shape_);
  copy_to(result.data_);
  return result;
}

void Tensor::copy_to(void* destination) const {
  if (element_count() == 0) return;
  if (device_.is_gpu()) fail("{} is on {}; `to_device` copies it from there", *this, device_);
  if (is_row_major(*this)) {
    std::memcpy(destination, data_, byte_count());
  } else {
    copy_axes(*this, 0, static_cast<std::byte*>(destination), data());
  }
}

int64_t Tensor::element_count() const {
  int64_t count = 1;
  for (const int64_t size : shape_) count *= size;
  return count;
}

bool Tensor::is_dense() const {
  const bool aligned = (reinterpret_cast<std::uintptr_t>(data_) & (size_of(dtype_) - 1)) == 0;
  return (aligned && is_row_major(*this)) || element_count() == 0;
}

std::string to_string(const Tensor& tensor) {
  return strformat("{}{}", tensor.dtype(), tensor.shape());
}

}  // namespace supple

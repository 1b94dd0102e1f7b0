// Tensors: what a program takes and returns.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <memory>
#include <span>
#include <string>

#include "supple/device.h"
#include "supple/dtype.h"

namespace supple {

inline constexpr std::size_t max_rank = 16;

/// Sizes or strides, held inline so that describing a tensor allocates nothing.
class Dims {
 public:
  Dims() = default;
  Dims(std::initializer_list<std::int64_t> values);
  explicit Dims(std::span<const std::int64_t> values);

  /// Throws past `max_rank`.
  void push_back(std::int64_t value);
  [[nodiscard]] std::size_t size() const { return size_; }
  [[nodiscard]] const std::int64_t* begin() const { return values_.data(); }
  [[nodiscard]] const std::int64_t* end() const { return values_.data() + size_; }
  std::int64_t operator[](std::size_t axis) const { return values_[axis]; }
  std::int64_t& operator[](std::size_t axis) { return values_[axis]; }
  bool operator==(const Dims&) const = default;

 private:
  std::array<std::int64_t, max_rank> values_{};
  std::size_t size_ = 0;
};

std::string to_string(const Dims& dims);

/// A strided view of elements, which may share ownership of them. Copying a tensor copies no data.
class Tensor {
 public:
  Tensor() = default;

  /// Allocates a row-major tensor whose elements are not initialised.
  static Tensor empty(DType dtype, const Dims& shape);
  /// Views row-major memory. It must outlive the tensor, unless `owner` keeps it alive.
  static Tensor borrow(DType dtype, const Dims& shape, const void* data,
                       std::shared_ptr<const void> owner = {}, Device device = {});

  /// Another view of the same memory. `strides` and `offset` count elements and are not checked.
  [[nodiscard]] Tensor view(const Dims& shape, const Dims& strides, std::int64_t offset = 0) const;
  /// A row-major copy that owns its memory. This and `copy_to` throw for a tensor on a GPU.
  [[nodiscard]] Tensor clone() const;
  /// This tensor if it `is_dense`, else a clone.
  [[nodiscard]] Tensor dense() const { return is_dense() ? *this : clone(); }
  /// Writes the elements to `destination` in row-major order.
  void copy_to(void* destination) const;

  [[nodiscard]] DType dtype() const { return dtype_; }
  [[nodiscard]] Device device() const { return device_; }
  [[nodiscard]] const Dims& shape() const { return shape_; }
  [[nodiscard]] const Dims& strides() const { return strides_; }
  [[nodiscard]] std::size_t rank() const { return shape_.size(); }
  [[nodiscard]] std::int64_t element_count() const;
  [[nodiscard]] std::int64_t byte_count() const { return element_count() * size_of(dtype_); }
  /// Whether the elements are in row-major order with no gaps, and aligned for their type.
  [[nodiscard]] bool is_dense() const;
  [[nodiscard]] const std::shared_ptr<const void>& owner() const { return owner_; }

  template <class Element = std::byte>
  [[nodiscard]] Element* data() const {
    return static_cast<Element*>(data_);
  }

 private:
  DType dtype_ = DType::f32;
  Device device_;
  Dims shape_;
  Dims strides_;
  void* data_ = nullptr;
  std::shared_ptr<const void> owner_;
};

/// The tensor's type, such as "f32[2, 384]".
std::string to_string(const Tensor& tensor);

}  // namespace supple

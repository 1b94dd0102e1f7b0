// The types of values: rank, dtype and device are static, and sizes are expressions.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "supple/tensor.h"
#include "sym/expr.h"

namespace supple {

using sym::Expr;
using Shape = std::vector<Expr>;
using Axes = std::vector<int64_t>;

struct Type {
  enum class Kind : std::uint8_t {
    tensor,
    /// A Python number: bool, i64 or f64. It acts as a rank-0 tensor that yields in promotion.
    scalar,
    /// `length` tensors of one dtype, rank and device. `shape` may mention `item_position`.
    list,
  };

  DType dtype = DType::f32;
  Shape shape;
  Device device;
  Kind kind = Kind::tensor;
  Expr length;

  [[nodiscard]] int64_t rank() const { return std::ssize(shape); }
  [[nodiscard]] bool is_scalar() const { return kind == Kind::scalar; }
  [[nodiscard]] bool is_list() const { return kind == Kind::list; }
  /// A tensor of this dtype and device.
  [[nodiscard]] Type with_shape(Shape sizes) const { return {dtype, std::move(sizes), device}; }
  bool operator==(const Type&) const = default;
};

/// "f32[batch, 384]", "f32[8]@cuda:0", "i64" or "list(3, f32[n])".
std::string to_string(const Type& type);

constexpr bool suits_scalar(DType dtype) {
  return dtype == DType::boolean || dtype == DType::i64 || dtype == DType::f64;
}
inline Type scalar_type(DType dtype) { return {.dtype = dtype, .kind = Type::Kind::scalar}; }

/// The variable that stands for an item's position in a list of this length.
Expr item_position(sym::Context& context, Expr length);

Expr element_count(std::span<const Expr> shape);
/// The sizes of each part in turn.
Shape joined(std::initializer_list<std::span<const Expr>> parts);
Shape shape_of(const Dims& dims);
/// The sizes, if all are constants.
std::optional<Dims> static_dims(const Shape& shape);
/// 0, 1, ... up to `count`.
Axes first_axes(int64_t count);

}  // namespace supple

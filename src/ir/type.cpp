#include "ir/type.h"

#include <numeric>

#include "sym/context.h"

namespace supple {

std::string to_string(const Type& type) {
  std::string text(to_string(type.dtype));
  if (type.is_scalar()) return text;
  text += "[" + join(type.shape) + "]";
  if (type.device != Device{}) text += "@" + to_string(type.device);
  return type.is_list() ? strformat("list({}, {})", type.length, text) : text;
}

Expr item_position(sym::Context& context, Expr length) { return context.index(0, length); }

Expr element_count(std::span<const Expr> shape) {
  return std::accumulate(shape.begin(), shape.end(), Expr(1), std::multiplies<>());
}

Shape joined(std::initializer_list<std::span<const Expr>> parts) {
  Shape shape;
  for (const auto part : parts) shape.insert(shape.end(), part.begin(), part.end());
  return shape;
}

Shape shape_of(const Dims& dims) { return {dims.begin(), dims.end()}; }

std::optional<Dims> static_dims(const Shape& shape) {
  Dims dims;
  for (const Expr size : shape) {
    if (!size.is_constant()) return std::nullopt;
    dims.push_back(size.constant());
  }
  return dims;
}

Axes first_axes(int64_t count) {
  Axes axes(count);
  std::iota(axes.begin(), axes.end(), 0);
  return axes;
}

}  // namespace supple

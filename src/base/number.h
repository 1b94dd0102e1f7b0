// One element of any dtype, and the conversions between dtypes that every back end must match.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <variant>

#include "supple/tensor.h"

namespace supple {

/// Booleans and integers widen to `int64_t`, and floats to `double`, both exactly.
using Number = std::variant<std::int64_t, double>;

inline double as_real(Number number) {
  return std::visit([](auto value) { return static_cast<double>(value); }, number);
}

/// The value that `number` has once cast to `dtype`, as eager PyTorch casts on x86-64: integers
/// wrap, floats round to nearest even (to 16 bits by way of f32), and a float that an integer type
/// cannot hold becomes the lowest i64 (for i64 and u8) or the lowest i32 before it wraps.
Number convert(Number number, DType dtype);

/// `lgamma` without its write to a global, so that threads may call it.
double log_gamma(double x);

/// `address` need not be aligned.
Number read_number(DType dtype, const std::byte* address);
/// Converts `number` to `dtype` and writes it.
void write_number(DType dtype, std::byte* address, Number number);

/// The element at a row-major position, whatever the tensor's strides.
Number element_at(const Tensor& tensor, std::int64_t position);
/// A row-major copy with each element converted.
Tensor converted(const Tensor& tensor, DType dtype);
/// A rank-0 tensor.
Tensor tensor_of(Number number, DType dtype);

/// The shortest text that reads back as the same value of `dtype`. Floats never look like integers.
std::string number_text(Number number, DType dtype);

}  // namespace supple

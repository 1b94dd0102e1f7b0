#include "base/number.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>

#include "base/integers.h"

namespace supple {
namespace {

#ifdef __aarch64__
using Half = __fp16;  // There, GCC 12 has `_Float16` in C alone.
#else
using Half = _Float16;
#endif

template <class T>
T read_raw(const std::byte* address) {
  T value;
  std::memcpy(&value, address, sizeof value);
  return value;
}

template <class T>
void write_raw(std::byte* address, T value) {
  std::memcpy(address, &value, sizeof value);
}

std::uint16_t narrow_to_bf16(float value) {
  if (std::isnan(value)) return 0x7fc0;
  const auto bits = std::bit_cast<std::uint32_t>(value);
  return static_cast<std::uint16_t>((bits + 0x7fff + ((bits >> 16) & 1)) >> 16);
}

float as_f32(Number number) {
  return std::visit([](auto value) { return static_cast<float>(value); }, number);
}

template <class Integer>
int64_t truncate(double value) {
  constexpr auto lowest = std::numeric_limits<Integer>::min();
  const bool fits = std::abs(value) < -static_cast<double>(lowest);
  return fits ? static_cast<Integer>(value) : lowest;
}

int64_t as_integer(Number number, DType dtype) {
  if (const auto* integer = std::get_if<int64_t>(&number)) return *integer;
  const bool by_way_of_i64 = dtype == DType::i64 || dtype == DType::u8;
  return by_way_of_i64 ? truncate<int64_t>(as_real(number)) : truncate<int32_t>(as_real(number));
}

}  // namespace

double log_gamma(double x) {
  int sign = 0;
  return lgamma_r(x, &sign);
}

Number read_number(DType dtype, const std::byte* address) {
  switch (dtype) {
    case DType::boolean: return int64_t{read_raw<std::uint8_t>(address) != 0};
    case DType::u8: return int64_t{read_raw<std::uint8_t>(address)};
    case DType::i8: return int64_t{read_raw<std::int8_t>(address)};
    case DType::i16: return int64_t{read_raw<std::int16_t>(address)};
    case DType::i32: return int64_t{read_raw<std::int32_t>(address)};
    case DType::i64: return read_raw<int64_t>(address);
    case DType::f16: return static_cast<double>(read_raw<Half>(address));
    case DType::bf16:
      return double{std::bit_cast<float>(std::uint32_t{read_raw<std::uint16_t>(address)} << 16)};
    case DType::f32: return double{read_raw<float>(address)};
    case DType::f64: break;
  }
  return read_raw<double>(address);
}

void write_number(DType dtype, std::byte* address, Number number) {
  switch (dtype) {
    case DType::boolean: return write_raw(address, as_real(number) != 0);
    case DType::u8:
    case DType::i8: return write_raw(address, static_cast<std::uint8_t>(as_integer(number, dtype)));
    case DType::i16: return write_raw(address, static_cast<int16_t>(as_integer(number, dtype)));
    case DType::i32: return write_raw(address, static_cast<int32_t>(as_integer(number, dtype)));
    case DType::i64: return write_raw(address, as_integer(number, dtype));
    case DType::f16: return write_raw(address, static_cast<Half>(as_f32(number)));
    case DType::bf16: return write_raw(address, narrow_to_bf16(as_f32(number)));
    case DType::f32: return write_raw(address, as_f32(number));
    case DType::f64: return write_raw(address, as_real(number));
  }
}

Number convert(Number number, DType dtype) {
  std::array<std::byte, sizeof(double)> bytes{};
  write_number(dtype, bytes.data(), number);
  return read_number(dtype, bytes.data());
}

Number element_at(const Tensor& tensor, int64_t position) {
  int64_t offset = 0;
  for (size_t axis = tensor.rank(); axis-- > 0 && position > 0;) {
    offset += position % tensor.shape()[axis] * tensor.strides()[axis];
    position /= tensor.shape()[axis];
  }
  return read_number(tensor.dtype(), tensor.data() + offset * size_of(tensor.dtype()));
}

Tensor converted(const Tensor& tensor, DType dtype) {
  const Tensor source = tensor.dense();
  Tensor result = Tensor::empty(dtype, source.shape());
  const int64_t count = source.element_count();
  if (source.dtype() == DType::f32 && dtype == DType::bf16) {
    std::transform(source.data<float>(), source.data<float>() + count, result.data<std::uint16_t>(),
                   narrow_to_bf16);
    return result;
  }
  for (int64_t i = 0; i < count; ++i) {
    write_number(dtype, result.data() + i * size_of(dtype),
                 read_number(source.dtype(), source.data() + i * size_of(source.dtype())));
  }
  return result;
}

Tensor tensor_of(Number number, DType dtype) {
  Tensor tensor = Tensor::empty(dtype, {});
  write_number(dtype, tensor.data(), number);
  return tensor;
}

std::string number_text(Number number, DType dtype) {
  if (dtype == DType::boolean) return as_real(number) != 0 ? "true" : "false";
  if (!is_float(dtype)) return std::to_string(std::get<int64_t>(number));
  if (std::isnan(as_real(number))) return "nan";
  // Text is read as f64 and then narrowed, and rounding twice can land on a neighbouring f32.
  std::string text = strformat("{}", as_f32(number));
  if (dtype == DType::f64 || convert(std::strtod(text.c_str(), nullptr), dtype) != number) {
    text = strformat("{}", as_real(number));
  }
  return text.find_first_of(".en") == std::string::npos ? text + ".0" : text;
}

}  // namespace supple

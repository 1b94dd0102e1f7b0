// Element types.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>

namespace supple {

/// Files and the C API hold these numbers, which have no other meaning.
enum class DType : std::uint8_t {
  boolean = 0,
  u8 = 1,
  i8 = 2,
  i16 = 3,
  i32 = 4,
  i64 = 5,
  f16 = 6,
  bf16 = 7,
  f32 = 8,
  f64 = 9,
};

inline constexpr std::array all_dtypes = {DType::boolean, DType::u8,  DType::i8,  DType::i16,
                                          DType::i32,     DType::i64, DType::f16, DType::bf16,
                                          DType::f32,     DType::f64};

constexpr bool is_half(DType dtype) { return dtype == DType::f16 || dtype == DType::bf16; }
constexpr bool is_float(DType dtype) {
  return is_half(dtype) || dtype == DType::f32 || dtype == DType::f64;
}
/// Booleans are not integers.
constexpr bool is_integer(DType dtype) { return dtype != DType::boolean && !is_float(dtype); }

/// Bytes in one element. A boolean is one byte, and any non-zero byte is true.
constexpr std::int64_t size_of(DType dtype) {
  constexpr std::array<std::int64_t, all_dtypes.size()> sizes = {1, 1, 1, 2, 4, 8, 2, 2, 4, 8};
  return sizes[static_cast<std::size_t>(dtype)];
}

/// Whether a dtype has this number.
constexpr bool is_dtype(std::int64_t number) {
  for (const DType dtype : all_dtypes) {
    if (static_cast<std::int64_t>(dtype) == number) return true;
  }
  return false;
}

/// The short name that the IR and error messages use: "bool", "i64", "f32".
std::string_view to_string(DType dtype);
/// The name that NumPy and PyTorch use: "bool", "int64", "float32".
std::string_view long_name(DType dtype);
/// The dtype with this short name, if there is one.
std::optional<DType> parse_dtype(std::string_view name);

}  // namespace supple

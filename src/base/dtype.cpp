#include "supple/dtype.h"

namespace supple {

using Names = std::array<std::string_view, all_dtypes.size()>;

std::string_view to_string(DType dtype) {
  constexpr Names names = {"bool", "u8", "i8", "i16", "i32", "i64", "f16", "bf16", "f32", "f64"};
  return names[static_cast<std::size_t>(dtype)];
}

std::string_view long_name(DType dtype) {
  constexpr Names names = {"bool",  "uint8",   "int8",     "int16",   "int32",
                           "int64", "float16", "bfloat16", "float32", "float64"};
  return names[static_cast<std::size_t>(dtype)];
}

std::optional<DType> parse_dtype(std::string_view name) {
  for (const DType dtype : all_dtypes) {
    if (to_string(dtype) == name) return dtype;
  }
  return std::nullopt;
}

}  // namespace supple

// What `precision=` may ask for.
#pragma once

#include <cstdint>
#include <string_view>

namespace supple {

enum class Precision : std::uint8_t { unchanged, bf16, int8, int4 };

/// An empty name is `unchanged`. Throws on one that is unknown.
Precision parse_precision(std::string_view name);
std::string_view to_string(Precision precision);

}  // namespace supple

// Where a tensor's elements are, or a program runs.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace supple {

struct Device {
  enum class Kind : std::uint8_t { cpu, cuda };
  Kind kind = Kind::cpu;
  int ordinal = 0;

  [[nodiscard]] bool is_gpu() const { return kind == Kind::cuda; }
  bool operator==(const Device&) const = default;
};

/// "cpu" or "cuda:0".
std::string to_string(Device device);
/// Takes those, and "cuda" for "cuda:0". Throws on any other name.
Device parse_device(std::string_view name);

}  // namespace supple

#include "supple/device.h"

#include <charconv>

#include "base/fail.h"

namespace supple {

std::string to_string(Device device) {
  return device.is_gpu() ? strformat("cuda:{}", device.ordinal) : "cpu";
}

Device parse_device(std::string_view name) {
  if (name == "cpu") return {};
  if (name == "cuda") return {Device::Kind::cuda, 0};
  constexpr std::string_view prefix = "cuda:";
  std::uint8_t ordinal = 0;
  if (name.starts_with(prefix)) {
    const auto [end, error] = std::from_chars(name.begin() + prefix.size(), name.end(), ordinal);
    if (error == std::errc() && end == name.end()) return {Device::Kind::cuda, ordinal};
  }
  fail(R"(there is no device {}; give "cpu", "cuda" or one such as "cuda:1")", quote(name));
}

}  // namespace supple

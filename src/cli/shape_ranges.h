// Shapes on the command line, whose sizes may be ranges: 2x37, 1..8x8..512, 1x3x64..512:32.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace supple::cli {

/// `low`, `low + step` and so on, up to `high`.
struct SizeRange {
  std::int64_t low = 0;
  std::int64_t high = 0;
  std::int64_t step = 1;

  [[nodiscard]] std::uint64_t count() const {
    return static_cast<std::uint64_t>(high - low) / step + 1;
  }
  auto operator<=>(const SizeRange&) const = default;
};

/// One range for each axis. Throws if the text is not of that form.
std::vector<SizeRange> parse_shape(const std::string& text);

}  // namespace supple::cli

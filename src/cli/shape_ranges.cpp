#include "cli/shape_ranges.h"

#include <charconv>

#include "base/fail.h"

namespace supple::cli {

std::vector<SizeRange> parse_shape(const std::string& text) {
  std::vector<SizeRange> shape;
  for (std::string_view rest : split(text, 'x')) {
    // Reads `sign` and then a number, if they are next.
    const auto read = [&](std::string_view sign, std::int64_t otherwise) {
      if (!rest.starts_with(sign)) return otherwise;
      std::int64_t number = -1;
      rest = {std::from_chars(rest.begin() + sign.size(), rest.end(), number).ptr, rest.end()};
      return number;
    };
    const std::int64_t low = read("", 0);
    const SizeRange range{low, read("..", low), read(":", 1)};
    if (!rest.empty() || low < 0 || range.high < 0 || range.step < 1)
      fail("expected a shape such as 2x37, not {}; a size may be 8..512 or 8..512:8", quote(text));
    if (range.high < low) fail("the range {}..{} in {} is empty", low, range.high, quote(text));
    shape.push_back(range);
  }
  return shape;
}

}  // namespace supple::cli

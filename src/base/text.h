// Formatting for messages and printed IR. Anything with a `to_string` can be an argument.
#pragma once

#include <fmt/core.h>

#include <string>
#include <string_view>
#include <vector>

namespace supple {
namespace detail {

/// Out of line, so that only one file pays for compiling fmt.
std::string format_erased(std::string_view pattern, fmt::format_args arguments);

template <class T>
decltype(auto) printable(const T& value) {
  if constexpr (requires { to_string(value); }) {
    return to_string(value);
  } else {
    return (value);
  }
}

}  // namespace detail

template <class... Arguments>
std::string strformat(std::string_view pattern, const Arguments&... arguments) {
  return [&](const auto&... converted) {
    return detail::format_erased(pattern, fmt::make_format_args(converted...));
  }(detail::printable(arguments)...);
}

template <class Items, class Describe>
std::string join(const Items& items, std::string_view separator, Describe describe) {
  std::string result;
  bool first = true;
  for (const auto& item : items) {
    if (!first) result += separator;
    result += describe(item);
    first = false;
  }
  return result;
}

template <class Items>
std::string join(const Items& items, std::string_view separator = ", ") {
  return join(items, separator, [](const auto& item) { return strformat("{}", item); });
}

/// The non-empty pieces of `text` between separators.
std::vector<std::string_view> split(std::string_view text, char separator);

/// An ASCII letter, a digit or an underscore.
constexpr bool is_word(char c) {
  return c == '_' || (c >= '0' && c <= '9') || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z');
}

/// Whether `text` is all of those, and does not start with a digit.
bool is_identifier(std::string_view text);

/// `text` with `\xNN` for each control character, so that it is one line and moves no cursor.
std::string without_controls(std::string_view text);

/// `text` in double quotes, with `\"`, `\\` and `\xNN` for control characters.
std::string quote(std::string_view text);

/// `name` as it is when it is an identifier, else quoted.
std::string quote_if_needed(std::string_view name);

}  // namespace supple

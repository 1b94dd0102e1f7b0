// The words, numbers and strings of `.sir` text.
#pragma once

#include <string>
#include <string_view>

#include "base/number.h"

namespace supple {

/// Reads on demand. It skips spaces, and comments: `//` that starts a line or follows a space.
/// A copy remembers a position, which is how the parser looks ahead.
class Scanner {
 public:
  explicit Scanner(std::string_view text);

  /// The next character, or 0 at the end.
  char peek();
  bool at_end();
  /// Whether only spaces and comments are left on this line.
  [[nodiscard]] bool at_line_end() const;
  /// Consumes punctuation, or a whole word, if it comes next.
  bool accept(std::string_view token);
  void expect(std::string_view token);

  /// Letters, digits and underscores; empty if none come next.
  std::string_view word();
  /// A word or a quoted string.
  std::string name();
  std::string quoted();
  std::int64_t integer();
  /// An integer, or a float if it has a point or an exponent or is `inf` or `nan`.
  Number number();

  /// The line of the last thing read, or of the thing that could not be.
  [[nodiscard]] int line() const { return line_; }
  [[noreturn]] void fail_expecting(std::string_view wanted);

 private:
  void skip_space();

  std::string_view text_;
  std::size_t position_ = 0;
  int line_ = 1;
};

/// The byte that two hexadecimal digits stand for.
char parse_hex_byte(std::string_view digits);

}  // namespace supple

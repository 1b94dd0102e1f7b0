#include "ir/scanner.h"

#include <algorithm>
#include <charconv>

#include "base/integers.h"

namespace supple {
namespace {

bool is_space(char c) { return c == ' ' || c == '\t' || c == '\r' || c == '\n'; }

}  // namespace

Scanner::Scanner(std::string_view text) : text_(text) {
  constexpr std::string_view byte_order_mark = "\xef\xbb\xbf";
  if (text_.starts_with(byte_order_mark)) text_.remove_prefix(byte_order_mark.size());
}

void Scanner::skip_space() {
  while (position_ < text_.size()) {
    const bool may_comment = position_ == 0 || is_space(text_[position_ - 1]);
    if (may_comment && text_.substr(position_).starts_with("//")) {
      position_ = std::min(text_.find('\n', position_), text_.size());
    } else if (is_space(text_[position_])) {
      line_ += text_[position_++] == '\n' ? 1 : 0;
    } else {
      return;
    }
  }
}

char Scanner::peek() {
  Scanner ahead = *this;
  ahead.skip_space();
  return ahead.position_ < text_.size() ? text_[ahead.position_] : '\0';
}

bool Scanner::at_end() {
  skip_space();
  return position_ == text_.size();
}

bool Scanner::at_line_end() const {
  Scanner ahead = *this;
  return ahead.at_end() || ahead.line_ != line_;
}

bool Scanner::accept(std::string_view token) {
  Scanner ahead = *this;
  ahead.skip_space();
  const std::string_view rest = text_.substr(ahead.position_);
  if (!rest.starts_with(token)) return false;
  if (is_word(token.back()) && rest.size() > token.size() && is_word(rest[token.size()]))
    return false;
  *this = ahead;
  position_ += token.size();
  return true;
}

void Scanner::expect(std::string_view token) {
  if (!accept(token)) fail_expecting(strformat("`{}`", token));
}

std::string_view Scanner::word() {
  skip_space();
  const size_t start = position_;
  while (position_ < text_.size() && is_word(text_[position_])) ++position_;
  return text_.substr(start, position_ - start);
}

std::string Scanner::name() {
  if (peek() == '"') return quoted();
  const std::string_view text = word();
  if (text.empty()) fail_expecting("a name");
  return std::string(text);
}

std::string Scanner::quoted() {
  expect("\"");
  std::string result;
  while (position_ < text_.size() && text_[position_] != '\n') {
    const char c = text_[position_++];
    if (c == '"') return result;
    if (c != '\\' || position_ == text_.size()) {
      result += c;
    } else if (text_[position_++] == 'x') {
      result += parse_hex_byte(text_.substr(position_, 2));
      position_ += 2;
    } else {
      result += text_[position_ - 1];
    }
  }
  fail("a string is not closed");
}

int64_t Scanner::integer() {
  skip_space();
  int64_t value = 0;
  const auto [end, status] = std::from_chars(text_.data() + position_, text_.end(), value);
  if (status != std::errc()) fail_expecting("a 64-bit integer");
  position_ = end - text_.data();
  return value;
}

Number Scanner::number() {
  skip_space();
  double value = 0;
  const char* start = text_.data() + position_;
  const auto [end, status] = std::from_chars(start, text_.end(), value);
  if (status != std::errc()) fail_expecting("a number");
  if (std::string_view(start, end).find_first_not_of("-0123456789") == std::string_view::npos) {
    return integer();
  }
  position_ = end - text_.data();
  return value;
}

void Scanner::fail_expecting(std::string_view wanted) {
  if (at_end()) fail("expected {}, but the text ends", wanted);
  const std::string_view rest = text_.substr(position_, 24);
  fail("expected {} before {}", wanted, quote(rest.substr(0, rest.find_first_of("\r\n"))));
}

char parse_hex_byte(std::string_view digits) {
  unsigned char byte = 0;
  if (digits.size() != 2 ||
      std::from_chars(digits.begin(), digits.end(), byte, 16).ptr != digits.end()) {
    fail("{} is not two hexadecimal digits", quote(digits));
  }
  return static_cast<char>(byte);
}

}  // namespace supple

// Structs as bytes, and back. A struct is a record if `fields` gives a tuple of its members.
//
// A record states its length, so a later release may append fields to it: those that a file lacks
// keep their defaults.
#pragma once

#include <bit>
#include <optional>
#include <protozero/buffer_string.hpp>
#include <protozero/varint.hpp>
#include <string>
#include <tuple>
#include <utility>
#include <variant>
#include <vector>

#include "base/integers.h"

namespace supple::saved {

template <class MaybeConst, class Type>
concept Is = std::same_as<std::remove_const_t<MaybeConst>, Type>;

template <class Type>
concept Whole = std::is_integral_v<Type> || std::is_enum_v<Type>;

/// `Self` derives from it, and may add a `put` for further types.
template <class Self>
class Encoder {
 public:
  std::string take() { return std::move(bytes_); }

  void put(Whole auto value) {
    protozero::add_varint_to_buffer(&bytes_,
                                    protozero::encode_zigzag64(static_cast<int64_t>(value)));
  }
  void put(double value) { put(std::bit_cast<int64_t>(value)); }
  void put(const std::string& text) {
    put(text.size());
    bytes_ += text;
  }
  template <class Item>
  void put(const std::vector<Item>& items) {
    put(items.size());
    for (const Item& item : items) self().put(item);
  }
  template <class Item>
  void put(const std::optional<Item>& item) {
    put(item.has_value());
    if (item) self().put(*item);
  }
  template <class First, class Second>
  void put(const std::pair<First, Second>& pair) {
    self().put(pair.first);
    self().put(pair.second);
  }
  template <class... Choices>
  void put(const std::variant<Choices...>& choice) {
    put(choice.index());
    std::visit([&](const auto& chosen) { self().put(chosen); }, choice);
  }
  template <class Record>
    requires requires(const Record& record) { fields(record); }
  void put(const Record& record) {
    std::string outer = take();
    std::apply([&](const auto&... members) { (self().put(members), ...); }, fields(record));
    std::swap(outer, bytes_);
    put(outer);
  }

 private:
  Self& self() { return static_cast<Self&>(*this); }

  std::string bytes_;
};

/// The same, with `get`. It throws on bytes that no encoder wrote.
template <class Self>
class Decoder {
 public:
  explicit Decoder(std::string_view bytes) : rest_(bytes) {}

  template <class Type>
  Type next() {
    Type value{};
    self().get(value);
    return value;
  }

  template <Whole Type>
  void get(Type& value) {
    const char* position = rest_.data();
    try {
      const std::uint64_t bits = protozero::decode_varint(&position, position + rest_.size());
      value = static_cast<Type>(protozero::decode_zigzag64(bits));
    } catch (const protozero::exception&) {
      expect(false);
    }
    rest_.remove_prefix(position - rest_.data());
  }
  void get(double& value) { value = std::bit_cast<double>(next<int64_t>()); }
  void get(std::string& text) { text = counted_bytes(); }
  template <class Item>
  void get(std::vector<Item>& items) {
    for (size_t left = count(); left > 0; --left) self().get(items.emplace_back());
  }
  template <class Item>
  void get(std::optional<Item>& item) {
    if (next<bool>()) self().get(item.emplace());
  }
  template <class First, class Second>
  void get(std::pair<First, Second>& pair) {
    self().get(pair.first);
    self().get(pair.second);
  }
  template <class... Choices>
  void get(std::variant<Choices...>& choice) {
    const auto wanted = next<size_t>();
    size_t index = 0;
    expect(((index++ == wanted && (self().get(choice.template emplace<Choices>()), true)) || ...));
  }
  template <class Record>
    requires requires(Record& record) { fields(record); }
  void get(Record& record) {
    constexpr int max_depth = 512;
    expect(++depth_ < max_depth);
    const std::string_view inner = counted_bytes();
    const std::string_view outer = std::exchange(rest_, inner);
    std::apply([&](auto&... members) { ((rest_.empty() ? void() : self().get(members)), ...); },
               fields(record));
    expect(rest_.empty());
    rest_ = outer;
    --depth_;
  }

  static void expect(bool is_sound) {
    if (!is_sound) fail("it is damaged: one of its records makes no sense");
  }

 private:
  Self& self() { return static_cast<Self&>(*this); }

  /// Each item takes a byte or more.
  size_t count() {
    const auto items = next<size_t>();
    expect(items <= rest_.size());
    return items;
  }

  std::string_view counted_bytes() {
    const size_t length = count();
    return std::exchange(rest_, rest_.substr(length)).substr(0, length);
  }

  std::string_view rest_;
  int depth_ = 0;
};

template <class Type>
std::string encode(const Type& value) {
  struct Plain : Encoder<Plain> {
  } encoder;
  encoder.put(value);
  return encoder.take();
}

template <class Type>
Type decode(std::string_view bytes) {
  struct Plain : Decoder<Plain> {
    using Decoder<Plain>::Decoder;
  } decoder(bytes);
  return decoder.template next<Type>();
}

}  // namespace supple::saved

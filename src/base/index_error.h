// The error for an index out of range, which Python knows as an `IndexError` too.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include "supple/error.h"

namespace supple {

class IndexError : public Error {
 public:
  using Error::Error;
};

IndexError bad_index(std::int64_t index, std::int64_t size);

/// Throws unless each place is above the one before, and from 0 up to but not including `count`.
void check_places(std::span<const std::int64_t> places, std::int64_t count);

/// A check on sizes whose reason says this throws an `IndexError`.
inline constexpr std::string_view index_reason = "an index is out of range";

}  // namespace supple

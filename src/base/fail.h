// Reporting bad input and broken invariants. Both throw `Error`; neither aborts.
#pragma once

#include <string_view>

#include "base/text.h"
#include "supple/error.h"

namespace supple {

template <class... Arguments>
[[noreturn]] void fail(std::string_view pattern, const Arguments&... arguments) {
  throw Error(strformat(pattern, arguments...));
}

/// Runs `work`, and puts `place()` before the message of any `Error` that it throws.
template <class Place, class Work>
decltype(auto) at_place(Place place, Work work) {
  try {
    return work();
  } catch (const Error& error) {
    fail("{}: {}", place(), error.what());
  }
}

[[noreturn]] void fail_invariant(const char* condition, const char* file, int line);

}  // namespace supple

/// Checks one of our own invariants, in release builds too.
#define SUPPLE_ASSERT(condition) \
  ((condition) ? void() : ::supple::fail_invariant(#condition, __FILE_NAME__, __LINE__))

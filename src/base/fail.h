// Reporting bad input and broken invariants. Both throw `Error`; neither aborts.
#pragma once

#include <string_view>

#include "base/text.h"
#include "supple/error.h"

namespace supple {

/// Our own bug. Code that catches an `Error` in order to go on another way lets this one through.
class InternalError : public Error {
 public:
  using Error::Error;
};

template <class... Arguments>
[[noreturn]] void fail(std::string_view pattern, const Arguments&... arguments) {
  throw Error(strformat(pattern, arguments...));
}

/// Throws an error of the same kind, with `place` before its message.
[[noreturn]] void fail_at(std::string_view place, const Error& error);

/// Runs `work`, and puts `place()` before the message of any `Error` that it throws.
template <class Place, class Work>
decltype(auto) at_place(Place place, Work work) {
  try {
    return work();
  } catch (const Error& error) {
    fail_at(strformat("{}", place()), error);
  }
}

/// For the start of a handler that would swallow `error`.
void rethrow_if_internal(const Error& error);

[[noreturn]] void fail_internally(std::string_view fault);
[[noreturn]] void fail_invariant(const char* condition, const char* file, int line);

}  // namespace supple

/// Checks one of our own invariants, in release builds too.
#define SUPPLE_ASSERT(condition) \
  ((condition) ? void() : ::supple::fail_invariant(#condition, __FILE_NAME__, __LINE__))

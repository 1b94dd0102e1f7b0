#include "base/fail.h"

#include "base/index_error.h"

namespace supple {

void fail_at(std::string_view place, const Error& error) {
  const std::string message = strformat("{}: {}", place, error.what());
  if (dynamic_cast<const InternalError*>(&error) != nullptr) throw InternalError(message);
  if (dynamic_cast<const IndexError*>(&error) != nullptr) throw IndexError(message);
  throw Error(message);
}

IndexError bad_index(std::int64_t index, std::int64_t size) {
  return IndexError{strformat("index {} is out of range for size {}", index, size)};
}

void rethrow_if_internal(const Error& error) {
  if (const auto* ours = dynamic_cast<const InternalError*>(&error)) throw *ours;
}

void fail_internally(std::string_view fault) {
  throw InternalError(strformat("internal error, please report it: {}", fault));
}

void fail_invariant(const char* condition, const char* file, int line) {
  fail_internally(strformat("{}:{}: expected {}", file, line, condition));
}

void check_places(std::span<const std::int64_t> places, std::int64_t count) {
  std::int64_t last = -1;
  for (const std::int64_t place : places) {
    if (place < 0 || place >= count) throw bad_index(place, count);
    if (place <= last) fail("the place {} does not come after {}", place, last);
    last = place;
  }
}

}  // namespace supple

#include "base/fail.h"

namespace supple {

void fail_at(std::string_view place, const Error& error) {
  const std::string message = strformat("{}: {}", place, error.what());
  if (dynamic_cast<const InternalError*>(&error) != nullptr) throw InternalError(message);
  throw Error(message);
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

}  // namespace supple

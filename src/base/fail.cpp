#include "base/fail.h"

namespace supple {

void fail_invariant(const char* condition, const char* file, int line) {
  fail("internal error, please report it: {}:{}: expected {}", file, line, condition);
}

}  // namespace supple

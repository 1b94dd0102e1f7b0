#include "base/interrupt.h"

#include <utility>

#include "base/clock.h"

namespace supple {
namespace {

constexpr auto interval = std::chrono::milliseconds(50);

thread_local void (*current_check)() = nullptr;
thread_local Clock::time_point due;

}  // namespace

ScopedInterruptCheck::ScopedInterruptCheck(void (*check)())
    : outer_(std::exchange(current_check, check)) {
  due = Clock::now() + interval;
}

ScopedInterruptCheck::~ScopedInterruptCheck() { current_check = outer_; }

void check_interrupt() {
  if (current_check == nullptr || Clock::now() < due) return;
  current_check();
  due = Clock::now() + interval;
}

}  // namespace supple

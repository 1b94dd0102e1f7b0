#include "base/interrupt.h"

#include <cstdint>
#include <ctime>
#include <utility>

namespace supple {
namespace {

constexpr std::int64_t interval_milliseconds = 50;

thread_local void (*current_check)() = nullptr;
thread_local std::int64_t due = 0;

/// A coarse clock, as each call and each turn of a loop reads it.
std::int64_t milliseconds_now() {
  timespec now = {};
  clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
  return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

}  // namespace

ScopedInterruptCheck::ScopedInterruptCheck(void (*check)())
    : outer_(std::exchange(current_check, check)) {
  // A scope inside another must not put off the outer one's check, or a loop could do so forever.
  if (outer_ == nullptr) due = milliseconds_now() + interval_milliseconds;
}

ScopedInterruptCheck::~ScopedInterruptCheck() { current_check = outer_; }

void check_interrupt() {
  if (current_check == nullptr || milliseconds_now() < due) return;
  current_check();
  due = milliseconds_now() + interval_milliseconds;
}

}  // namespace supple

// Letting the host stop a long compile or a loop, as Python does on Ctrl-C.
#pragma once

namespace supple {

/// While it lives, compiling and loops on this thread call `check` some twenty times a second. To
/// stop the work, `check` throws something that is no `Error`. Null has nothing called.
class ScopedInterruptCheck {
 public:
  explicit ScopedInterruptCheck(void (*check)());
  ScopedInterruptCheck(const ScopedInterruptCheck&) = delete;
  ScopedInterruptCheck& operator=(const ScopedInterruptCheck&) = delete;
  ~ScopedInterruptCheck();

 private:
  void (*outer_)();
};

/// Calls this thread's check, if it has one and it is due.
void check_interrupt();

}  // namespace supple

// Long work in C++ that other threads may run beside, that Ctrl-C stops, and that may still be
// going on when the process exits.
//
// Before 3.14, an exiting Python ends a daemon thread that asks for the GIL by unwinding its stack.
// That aborts the process at a `noexcept` or a `catch (...)`, and runs destructors without the GIL.
// Such a thread is put to sleep for good instead, as later Pythons do themselves.
#pragma once

#include <cxxabi.h>
#include <nanobind/nanobind.h>

#include <atomic>

#include "base/interrupt.h"

namespace supple::python {

/// While it lives the GIL is released, and compiling and loops stop now and then for signal
/// handlers.
class Interruptible {
 public:
  Interruptible();
  Interruptible(const Interruptible&) = delete;
  Interruptible& operator=(const Interruptible&) = delete;
  ~Interruptible();

 private:
  nanobind::gil_scoped_release unlocked_;
  ScopedInterruptCheck check_;
};

/// While it lives, such work on this thread also stops once another thread sets `flag`, and raises
/// `InterruptedError`.
class ScopedStopFlag {
 public:
  explicit ScopedStopFlag(const std::atomic<bool>& flag);
  ScopedStopFlag(const ScopedStopFlag&) = delete;
  ScopedStopFlag& operator=(const ScopedStopFlag&) = delete;
  ~ScopedStopFlag();

 private:
  const std::atomic<bool>* outer_;
};

/// Sets up all of the above. The module calls it once.
void prepare_for_exit();

/// Puts this thread to sleep until the process is gone.
[[noreturn]] void sleep_through_exit();

/// Runs `work`, which may run Python code, so that an exit never unwinds the frames around it.
template <class Work>
decltype(auto) call_python(Work work) {
  try {
    return work();
  } catch (const abi::__forced_unwind&) {
    sleep_through_exit();
  }
}

}  // namespace supple::python

// Long work in C++ that other threads may run beside, and that Ctrl-C stops.
#pragma once

#include <nanobind/nanobind.h>

#include "base/interrupt.h"

namespace supple::python {

/// While it lives the GIL is released, and compiling stops now and then for signal handlers.
class Interruptible {
 private:
  static void run_handlers() {
    const nanobind::gil_scoped_acquire locked;
    if (PyErr_CheckSignals() != 0) throw nanobind::python_error();
  }

  nanobind::gil_scoped_release unlocked_;
  ScopedInterruptCheck check_{run_handlers};
};

}  // namespace supple::python

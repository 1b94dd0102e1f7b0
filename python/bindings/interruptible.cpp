#include "interruptible.h"

#include <pthread.h>
#include <unistd.h>

#include <atomic>
#include <exception>
#include <thread>
#include <utility>

#include "base/clock.h"

namespace supple::python {
namespace {

/// How many `Interruptible` scopes are open in the process, and how many of them on this thread.
std::atomic<int> open_scopes = 0;
thread_local int own_scopes = 0;
thread_local const std::atomic<bool>* stop_flag = nullptr;

std::atomic<bool> is_python_gone = false;
std::thread::id exiting_thread;
std::terminate_handler outer_terminate = nullptr;

struct ProcessIsExiting {};

void check_for_signals() {
  if (is_python_gone) throw ProcessIsExiting();
  if (stop_flag != nullptr && *stop_flag) {
    const nanobind::gil_scoped_acquire locked;
    PyErr_SetNone(PyExc_InterruptedError);
    throw nanobind::python_error();
  }
  if (gettid() != getpid()) return;  // Handlers run on the main thread alone.
  const nanobind::gil_scoped_acquire locked;
  if (PyErr_CheckSignals() != 0) throw nanobind::python_error();
}

/// Unwinding a thread is no C++ exception. It ends here at a `noexcept`, ours or PyTorch's.
void terminate_unless_unwound() {
  if (std::this_thread::get_id() != exiting_thread && !std::current_exception())
    sleep_through_exit();
  outer_terminate();
}

/// Static objects are destroyed next, and compiling uses some. A long kernel, which cannot be
/// stopped, uses none, so the wait has an end.
void stop_open_scopes() {
  constexpr double patience_seconds = 3;
  is_python_gone = true;
  const Clock::time_point start = Clock::now();
  while (open_scopes > own_scopes && seconds_since(start) < patience_seconds) usleep(1000);
}

}  // namespace

Interruptible::Interruptible() : check_(check_for_signals) {
  ++open_scopes;
  ++own_scopes;
}

Interruptible::~Interruptible() {
  if (is_python_gone) sleep_through_exit();
  --open_scopes;
  --own_scopes;
}

ScopedStopFlag::ScopedStopFlag(const std::atomic<bool>& flag)
    : outer_(std::exchange(stop_flag, &flag)) {}

ScopedStopFlag::~ScopedStopFlag() { stop_flag = outer_; }

void prepare_for_exit() {
  nanobind::module_::import_("atexit").attr("register")(nanobind::cpp_function([] {
    exiting_thread = std::this_thread::get_id();
    outer_terminate = std::set_terminate(terminate_unless_unwound);
  }));
  Py_AtExit(stop_open_scopes);
  pthread_atfork(nullptr, nullptr, [] { open_scopes = own_scopes; });
}

void sleep_through_exit() {
  open_scopes -= own_scopes;
  for (;;) pause();
}

}  // namespace supple::python

// Running a plan with every buffer beside a page that faults when touched.
#pragma once

#include "runtime/executor.h"
#include "support.h"

namespace supple::test {

/// A buffer can touch a guard at only one end, so tests run both ways.
enum class Guard : std::uint8_t { before, after };

/// Runs on one thread. Inputs, weights, intermediates, outputs and scratch each get memory of their
/// own, filled with NaN.
Tensors run_guarded(const Executor& executor, const Tensors& inputs, Guard guard);

}  // namespace supple::test

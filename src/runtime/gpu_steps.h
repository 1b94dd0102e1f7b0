// Queueing a plan's steps on a GPU, once a call's sizes and buffers are known.
#pragma once

#include "kernels/cuda/queue.h"
#include "runtime/steps.h"

namespace supple::cuda {

/// Throws if a kernel meets a bad index or divides an integer by zero, so it waits for those that
/// could. It waits for nothing else.
void run_steps(const Plan& plan, Frame& frame, Queue& queue);

}  // namespace supple::cuda

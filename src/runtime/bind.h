// The start of each call: from its inputs to all its sizes.
#pragma once

#include <span>

#include "runtime/plan.h"

namespace supple {

/// The one element of an integer or bool tensor. If it is on a GPU, this waits for the stream.
int64_t integer_in(const Tensor& scalar);

/// Fills `values`, a copy of the plan's blank values, from the inputs. Returns false if an input
/// has the wrong dtype, rank or size, or if the sizes fail a check or overflow.
bool try_bind_sizes(const Plan& plan, std::span<const Tensor> inputs, std::span<int64_t> values);

/// The same, but throws an error that says what is wrong.
void bind_sizes(const Plan& plan, std::span<const Tensor> inputs, std::span<int64_t> values);

/// Sets the offset of each of the plan's placements, and returns the bytes that they need.
int64_t lay_out_arena(const Plan& plan, std::span<const int64_t> values,
                      std::span<int64_t> offsets);

}  // namespace supple

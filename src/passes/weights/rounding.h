// Choosing codes for weights and for activations, with no calibration data.
#pragma once

#include "ops/build.h"

namespace supple {

/// Whether all of a weight's numbers are finite and smaller in magnitude than `limit`.
bool stays_below(const Tensor& weight, float limit);

/// The weight as 8-bit codes with a scale for each position along `axis`. Absent unless it is
/// finite. Along axis 1 it is a matrix, which here and in `in_blocks` may be in pieces
/// (`pieces.h`).
Value in_eight_bits(Value weight, int64_t axis);

/// The terms in a block of `in_blocks`.
inline constexpr int64_t block_terms = 32;

/// A matrix as codes of 4 or 8 bits, with a scale for each block of a column, which has whole
/// blocks. Absent unless it is finite.
Value in_blocks(Value matrix, int64_t bits);

/// `x` rounded on each call, in blocks of `step`: the operands `lhs`, `lhs_scales` and `lhs_sums`
/// of `matmul_blocks`.
Values rounded_blocks(Value x, int64_t step);

/// `x` rounded to 256 steps between its least and greatest elements along `axes`, on each call.
/// Zero is one of the steps.
Value in_eight_bits_per_call(Value x, const Axes& axes);

}  // namespace supple

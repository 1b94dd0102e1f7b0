// Sharing one arena between buffers by their lifetimes, for sizes that are not known yet.
#pragma once

#include <span>
#include <vector>

#include "runtime/plan.h"

namespace supple {

struct Lifetime {
  BufferId buffer = 0;
  size_t first_step = 0;  ///< Both ends are included.
  size_t last_step = 0;
  sym::Expr bytes;
};

/// A guess at the symbol's value, within its range.
int64_t typical_size(sym::Expr symbol);

/// Packs the buffers tightly for typical sizes, and keeps of that only which lies above which. Two
/// buffers that are alive together are always so ordered, so the result is safe for any sizes.
/// `lifetimes` is in order of first step.
std::vector<Placement> plan_arena(std::span<const Lifetime> lifetimes);

/// The bytes alive at each step that may be the busiest. The peak is the largest of them.
std::vector<sym::Expr> live_byte_peaks(std::span<const Lifetime> lifetimes);

}  // namespace supple

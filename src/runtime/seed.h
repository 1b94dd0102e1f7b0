// Where each call of a program with random ops gets its seed.
#pragma once

#include <cstdint>

namespace supple {

/// A fresh seed: from the source that was last set, or else from the system.
std::int64_t draw_seed();

/// The seed at `position` in the sequence that `start` determines.
std::int64_t seed_in_sequence(std::int64_t start, std::int64_t position);

/// Lets a framework's own generator decide the seeds of the whole process.
void set_seed_source(std::int64_t (*source)());

/// Makes every seed of the process `seed`, so that runs can be compared. Call it before any run.
void fix_seeds(std::int64_t seed);

}  // namespace supple

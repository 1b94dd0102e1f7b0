// Where each call of a program with random ops gets its seed.
#pragma once

#include <cstdint>

namespace supple {

/// A fresh seed: from the source that was last set, or else from the system.
std::int64_t draw_seed();

/// Lets a framework's own generator decide the seeds of the whole process.
void set_seed_source(std::int64_t (*source)());

}  // namespace supple

// A profile matched with the program that it measured.
#pragma once

#include "driver/compile.h"
#include "inspect/profile.h"
#include "inspect/work.h"

namespace supple::inspect {

/// The plan of one block that is worth showing, and what a call spends in it.
struct Survey {
  /// The one that took the most time, or with no time at all the usual one.
  const CompiledPlan& variant;
  /// Of one of its runs, or else typical.
  SizedPlan sizes;
  /// One for each of its notes, summed over its runs in a call. Both are empty if it did not run.
  std::vector<double> seconds;
  std::vector<Work> work;
};

/// Hold the block's mutex.
Survey survey(const Block& block, const Profile& profile);

/// The program itself, unless it came from a `.supple` file, which keeps no notes on its plans.
/// Then it is that file's graph, compiled again.
Program with_notes(const Program& program);

/// The time that a call spends in the program's kernels.
double kernel_seconds(const Program& program, const Profile& profile);

/// The largest arena of the blocks that ran.
ArenaLayout largest_arena(const Program& program, const Profile& profile);

/// A table of the kernels that take the most time.
std::string slowest_kernels(const Program& program, const Profile& profile);

}  // namespace supple::inspect

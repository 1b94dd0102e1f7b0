// A program's inputs, from the command line.
#pragma once

#include <vector>

#include "base/function_ref.h"
#include "cli/commands.h"

namespace supple::cli {

using Inputs = std::vector<Tensor>;

/// Reads one file for each input. Throws if any is not given.
Inputs read_inputs(const Program& program, const Arguments& arguments);

/// The inputs of one call, or of several if `--shape` has ranges: the smallest shapes first, the
/// largest last, and seeded draws between, all different.
///
/// Inputs with no file are made up. Their sizes come from `--shape`, or from another input's size
/// of the same name. Floats are seeded noise, and all else is 1, which is a valid token, mask and
/// divisor. Throws if the program does not take the shapes.
std::vector<Inputs> read_or_make_inputs(const Program& program, const Arguments& arguments);

/// The error with which a model refused some inputs, if it did.
using Refusal = std::optional<std::string>;

/// Gives `use` seeded inputs of different shapes, small ones first, until it has taken `count`.
/// Returns how many it took, which is fewer if no more were found. Throws if it refuses all.
int for_random_inputs(const Program& program, size_t count,
                      FunctionRef<Refusal(const Inputs&)> use);

}  // namespace supple::cli

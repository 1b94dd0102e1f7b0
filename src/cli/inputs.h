// A program's inputs, from the command line.
#pragma once

#include <vector>

#include "cli/commands.h"

namespace supple::cli {

/// Reads one file for each input. Throws if any is not given.
std::vector<Tensor> read_inputs(const Program& program, const Arguments& arguments);

/// The same, but makes up the inputs that have no file. Their sizes come from `--shape`, or from
/// another input's size of the same name. Floats are seeded noise, and all else is 1, which is a
/// valid token, mask and divisor.
std::vector<Tensor> read_or_make_inputs(const Program& program, const Arguments& arguments);

}  // namespace supple::cli

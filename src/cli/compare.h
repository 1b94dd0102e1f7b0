// Comparing two models on random inputs.
#pragma once

#include "supple/program.h"

namespace supple::cli {

/// Runs both on several shapes, and prints a line for each. The original runs with none of the
/// passes that made the other. Throws if they differ, or if the original takes none of the inputs.
void compare_models(const std::filesystem::path& original, const std::filesystem::path& converted,
                    const Options& options);

}  // namespace supple::cli

// The results of `supple bench`, for people.
#pragma once

#include "inspect/json.h"
#include "supple/program.h"

namespace supple::cli {

/// Takes what `--json` writes, which docs/profiling.md describes.
std::string bench_table(const Program& program, const inspect::Json& results);

}  // namespace supple::cli

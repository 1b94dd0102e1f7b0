// Reading the text form of a graph.
#pragma once

#include <filesystem>
#include <string_view>

#include "ir/graph.h"

namespace supple {

/// Parses and verifies `.sir` text. `path` starts each error message, with the line, and tensors
/// kept in files are looked for beside it.
Graph parse(std::string_view text, const std::filesystem::path& path = "<text>");

}  // namespace supple

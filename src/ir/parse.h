// Reading the text form of a graph.
#pragma once

#include <filesystem>
#include <string_view>

#include "base/files.h"
#include "ir/graph.h"

namespace supple {

/// Parses and verifies `.sir` text. `path` starts each error message, with the line, and tensors
/// kept in files are looked for beside it.
Graph parse(std::string_view text, const std::filesystem::path& path = "<text>");

/// Gives the bytes of a tensor that the text says are in the file of this name.
using OpenFile = FunctionRef<MappedFile(const std::string&)>;
Graph parse(std::string_view text, const std::filesystem::path& path, OpenFile open_file);

}  // namespace supple

// Graphs to and from files, by their extensions.
#pragma once

#include <filesystem>

#include "ir/graph.h"

namespace supple {

/// Reads an `.onnx`, `.pt2` or `.sir` file. The graph's constants may still be views of files.
Graph read_model(const std::filesystem::path& path);

/// Writes a `.sir` file.
void write_model(const Graph& graph, const std::filesystem::path& path);

}  // namespace supple

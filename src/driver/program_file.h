// Programs and graphs to and from `.supple` files.
#pragma once

#include "driver/compile.h"

namespace supple {

/// Compiles `graph`, whose weights are not packed, for each of the targets, or with none for this
/// machine. `compiled`, if it is not null, is the same graph compiled: its own target is then the
/// default, and its code is stored as it is.
void write_program_file(const Graph& graph, const std::filesystem::path& path,
                        const std::vector<std::string>& targets, const onnx::Source& metadata,
                        const Options& options, const Program::State* compiled = nullptr);

/// Compiles nothing.
std::shared_ptr<Program::State> load_program_file(const std::filesystem::path& path,
                                                  const Machine& machine);

/// Its constants are views of the file. `metadata` may be null.
Graph saved_graph(const saved::SavedProgram& program, onnx::Source* metadata);

}  // namespace supple

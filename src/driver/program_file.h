// Programs and graphs to and from `.supple` files.
#pragma once

#include "driver/compile.h"

namespace supple {

/// The pieces of a file. It compiles `graph`, whose weights are not packed, for each of the
/// targets, or with none for this machine. `compiled`, if it is not null, is the same graph
/// compiled: its own target is then the default, and its code is stored as it is.
std::vector<MappedFile> encode_program(const Graph& graph, const std::vector<std::string>& targets,
                                       const onnx::Source& metadata, const Options& options,
                                       const Program::State* compiled);

/// Compiles nothing. `source` names the model in `explain`.
std::shared_ptr<Program::State> open_program(saved::SavedProgram program, const Machine& machine,
                                             const Options& options, std::string source);

onnx::Source saved_metadata(const saved::SavedProgram& program);

/// Its weights are not packed. `metadata` may be null.
Graph saved_graph(const saved::SavedProgram& program, onnx::Source* metadata);

/// A program made from the file's graph, and not from its code.
std::shared_ptr<Program::State> compile_again(const saved::SavedProgram& program,
                                              const Options& options, std::string source);

}  // namespace supple

// Graphs to and from files, by their extensions.
#pragma once

#include <filesystem>

#include "formats/onnx/source.h"
#include "passes/pipeline.h"
#include "supple/program.h"

namespace supple {

enum class Format : std::uint8_t { other, onnx, pt2, sir, mlir, supple };

/// By its extension.
Format format_of(const std::filesystem::path& path);
/// By the first bytes of a file: `.pt2`, or else ONNX, which has no mark. It is never `.supple`,
/// since a caller who takes a model for mere data must not be made to run machine code.
Format format_of_bytes(std::string_view bytes);
/// By its extension, or if that is none of ours, by its first bytes.
Format format_to_read(const std::filesystem::path& path);

/// Reads an `.onnx`, `.pt2`, `.supple` or `.sir` file. The graph's constants may still be views of
/// files. `source` receives an ONNX file's metadata.
Graph read_model(const std::filesystem::path& path, onnx::Source* source = nullptr);
/// The same for a file's contents. `path` is empty if they come from no file.
Graph read_model(const MappedFile& file, Format format, const std::filesystem::path& path,
                 onnx::Source* source);

/// Throws unless such a file can be written with these options.
void check_target(const std::filesystem::path& path, const SaveOptions& options);

/// Writes an `.onnx`, `.mlir`, `.supple` or `.sir` file from a graph whose weights are not packed.
/// `compiled` is as `encode_program` has it. If it throws, it has written nothing.
void write_model(const Graph& graph, const std::filesystem::path& path,
                 const SaveOptions& options = {}, const onnx::Source& source = {},
                 const PipelineOptions& passes = {}, const Program::State* compiled = nullptr);

/// What `write_model` would put in a `.supple` file for the program's own target.
std::string serialize_model(const Graph& graph, const Program::State& compiled);

}  // namespace supple

// ONNX files to graphs.
#pragma once

#include <filesystem>

#include "base/files.h"
#include "formats/onnx/source.h"
#include "ir/graph.h"

namespace supple::onnx {

inline constexpr int64_t oldest_opset = 7;
inline constexpr int64_t newest_opset = 29;

/// Imports and verifies a model. Its weights stay views of `file`, or of the external data files
/// beside `path`. Shape arithmetic becomes expressions.
/// If any ops are unsupported, the one error lists them all.
/// `source` receives the metadata, and says whether to keep such ops instead.
Graph import_model(const MappedFile& file, const std::filesystem::path& path,
                   Source* source = nullptr);

/// Imports the model of `first` again, with just these inputs and outputs, in this order. An input
/// that has an initializer is passed in its place.
Graph import_again(const Source& first, const std::vector<std::string>& inputs,
                   const std::vector<std::string>& outputs, Source& source);

/// Whether the model with these bytes keeps any tensor in another file.
bool has_external_data(std::string_view file);

}  // namespace supple::onnx

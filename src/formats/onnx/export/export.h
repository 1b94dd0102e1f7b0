// Writing a graph as an ONNX file.
#pragma once

#include "formats/onnx/source.h"
#include "ir/graph.h"

namespace supple::onnx {

struct ExportOptions {
  int64_t opset = 0;
  /// A file that would be larger has its weights in `NAME.onnx.data`. Protobuf's limit is 2 GiB.
  int64_t max_file_bytes = (int64_t{1} << 31) - (1 << 20);
};

/// Throws unless Supple writes this opset.
void check_export_opset(int64_t opset);

/// Needs attention expanded and weights unpacked. If it throws, it has written nothing.
void export_model(const Graph& graph, const Source& source, const std::filesystem::path& path,
                  const ExportOptions& options);

}  // namespace supple::onnx

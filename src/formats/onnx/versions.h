// How ONNX's standard ops and its file format changed between opsets.
#pragma once

#include <cstdint>
#include <string_view>

namespace supple::onnx {

/// Whether each valid node of this op in opset `from` is valid in opset `to`, and means the same.
/// `to` is one that Supple writes.
bool carries_over(std::string_view op, int64_t from, int64_t to);

/// The version of the file format that came with the opset.
int64_t ir_version_for(int64_t opset);

}  // namespace supple::onnx

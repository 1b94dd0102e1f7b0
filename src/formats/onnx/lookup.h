// Finding the converter for a node, and the ops that have none.
#pragma once

#include "formats/onnx/call.h"

namespace supple::onnx {

/// Null if there is none.
const Converter* find_converter(const NodeProto& node);
/// The same by a key of `Converters`.
const Converter* find_converter(std::string_view op);

/// Throws one error that lists all the ops that the model needs and Supple lacks.
void refuse_unsupported_ops(const Model& model);

}  // namespace supple::onnx

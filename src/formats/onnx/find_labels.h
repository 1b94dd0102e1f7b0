// Finding a model's strings and maps before it is imported, so that every import of it agrees.
#pragma once

#include "formats/onnx/model.h"

namespace supple::onnx {

/// Its number in `TensorProto.DataType`.
inline constexpr int64_t string_data_type = 8;

/// The string that ONNX's encoders give for a key that they lack, unless they name another.
inline constexpr std::string_view unused_string = "_Unused";

/// An output holds strings if the file says so, or if it has no stated type and comes straight from
/// a node that gives strings. It holds maps if it comes from a `ZipMap`.
std::shared_ptr<const Labels> find_labels(const Model& model);

}  // namespace supple::onnx

// Strings and lists of maps, as the importer holds them.
//
// A string is an i64: its position among the model's `Labels`. So ops can move strings, compare
// them and look them up, but cannot read or make text. A list of maps is a matrix of their values.
#pragma once

#include "formats/onnx/find_labels.h"
#include "formats/onnx/narrow_types.h"

namespace supple::onnx {

inline constexpr NarrowType string_type{string_data_type, 64, DType::i64};
inline constexpr NarrowType map_type{0, 32, DType::f32};

/// A vector of the numbers that stand for these strings of the model.
Tensor string_codes(std::span<const std::string_view> texts, const Labels& labels);
Tensor load_strings(const TensorProto& proto, const Labels& labels);

/// The dtype that holds an input of this ONNX type.
DType input_dtype(int64_t data_type);
/// What the name of such an input stands for.
Datum input_datum(Value value, int64_t data_type);
/// The tensor that the graph gives for an output. Throws unless `labels` says what it holds.
Value output_tensor(const Datum& datum, std::string_view name, const Labels& labels);

}  // namespace supple::onnx

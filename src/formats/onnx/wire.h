// Writing the fields of ONNX's messages. Joining two runs of fields merges them.
#pragma once

#include <initializer_list>
#include <string>
#include <string_view>

#include "ir/type.h"

namespace supple::onnx {

using Fields = std::string;

/// A string or a message.
Fields field(uint32_t number, std::string_view bytes);
Fields field(uint32_t number, int64_t value);
/// What precedes `length` bytes to make them a field.
Fields field_header(uint32_t number, size_t length);

/// The fields of a message that have one of these numbers, and those that have none of them.
Fields only_fields(std::string_view message, std::initializer_list<uint32_t> numbers);
Fields other_fields(std::string_view message, std::initializer_list<uint32_t> numbers);

// Attributes, as fields of a node.
Fields integer(std::string_view name, int64_t value);
Fields real(std::string_view name, double value);
Fields text(std::string_view name, std::string_view value);
Fields integers(std::string_view name, const Axes& values);
Fields tensor_attribute(std::string_view name, const Tensor& value);
Fields graph_attribute(std::string_view name, std::string_view graph);

/// A tensor's dtype and sizes, with no name or data.
Fields describe(const Tensor& tensor);
/// A value's type, as a field of its `ValueInfoProto`. A list is a sequence.
Fields describe(const Type& type);

}  // namespace supple::onnx

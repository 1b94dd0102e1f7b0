// The field numbers are those of onnx.proto.
#include "formats/onnx/wire.h"

#include <algorithm>
#include <protozero/buffer_string.hpp>
#include <protozero/pbf_reader.hpp>
#include <protozero/pbf_writer.hpp>

#include "formats/onnx/tensors.h"

namespace supple::onnx {
namespace {

enum class AttributeType : std::uint8_t { real = 1, integer, text, tensor, graph, integers = 7 };

Fields attribute(std::string_view name, AttributeType type, const Fields& value) {
  return field(5, field(1, name) + value + field(20, static_cast<int64_t>(type)));
}

Fields filtered(std::string_view message, std::initializer_list<uint32_t> numbers, bool is_wanted) {
  Fields kept;
  for (protozero::pbf_reader reader(message.data(), message.size()); reader;) {
    const char* begin = reader.data().data();
    reader.next();
    const bool is_listed = std::ranges::count(numbers, reader.tag()) > 0;
    reader.skip();
    if (is_listed == is_wanted) kept.append(begin, reader.data().data());
  }
  return kept;
}

Fields describe(Expr size) {
  if (size.is_constant()) return field(1, size.constant());
  bool varies_by_item = false;
  sym::for_each_atom(size, [&](Expr atom) { varies_by_item |= atom.kind() == sym::Kind::index; });
  if (varies_by_item) return {};
  return field(2, size.kind() == sym::Kind::symbol ? size.node().name : to_string(size));
}

}  // namespace

Fields field(uint32_t number, std::string_view bytes) {
  return field_header(number, bytes.size()).append(bytes);
}

Fields field(uint32_t number, int64_t value) {
  Fields result;
  protozero::pbf_writer(result).add_int64(number, value);
  return result;
}

Fields field_header(uint32_t number, size_t length) {
  Fields result;
  protozero::add_varint_to_buffer(
      &result, protozero::tag_and_type(number, protozero::pbf_wire_type::length_delimited));
  protozero::add_varint_to_buffer(&result, length);
  return result;
}

Fields only_fields(std::string_view message, std::initializer_list<uint32_t> numbers) {
  return filtered(message, numbers, true);
}

Fields other_fields(std::string_view message, std::initializer_list<uint32_t> numbers) {
  return filtered(message, numbers, false);
}

Fields integer(std::string_view name, int64_t value) {
  return attribute(name, AttributeType::integer, field(3, value));
}

Fields real(std::string_view name, double value) {
  Fields number;
  protozero::pbf_writer(number).add_float(2, static_cast<float>(value));
  return attribute(name, AttributeType::real, number);
}

Fields text(std::string_view name, std::string_view value) {
  return attribute(name, AttributeType::text, field(4, value));
}

Fields integers(std::string_view name, const Axes& values) {
  return attribute(name, AttributeType::integers,
                   join(values, "", [](int64_t value) { return field(8, value); }));
}

Fields tensor_attribute(std::string_view name, const Tensor& value) {
  const Tensor dense = value.dense();
  const std::string_view bytes(dense.data<char>(), dense.byte_count());
  return attribute(name, AttributeType::tensor, field(5, describe(dense) + field(9, bytes)));
}

Fields graph_attribute(std::string_view name, std::string_view graph) {
  return attribute(name, AttributeType::graph, field(6, graph));
}

Fields describe(const Tensor& tensor) {
  return join(tensor.shape(), "", [](int64_t size) { return field(1, size); }) +
         field(2, dtype_to_onnx(tensor.dtype()));
}

Fields describe(const Type& type) {
  const Fields shape = join(type.shape, "", [](Expr size) { return field(1, describe(size)); });
  const Fields tensor = field(1, field(1, dtype_to_onnx(type.dtype)) + field(2, shape));
  return field(2, type.is_list() ? field(4, field(1, tensor)) : tensor);
}

}  // namespace supple::onnx

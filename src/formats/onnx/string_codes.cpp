#include "formats/onnx/string_codes.h"

#include <algorithm>

namespace supple::onnx {

Tensor string_codes(std::span<const std::string_view> texts, const Labels& labels) {
  Tensor codes = Tensor::empty(DType::i64, {std::ssize(texts)});
  std::ranges::transform(texts, codes.data<int64_t>(), [&](std::string_view text) {
    const auto found = std::lower_bound(labels.strings.begin(), labels.strings.end(), text);
    if (found == labels.strings.end() || *found != text)
      fail("the string {} comes from an attribute that is not known to hold labels", quote(text));
    return found - labels.strings.begin();
  });
  return codes;
}

Tensor load_strings(const TensorProto& proto, const Labels& labels) {
  const Tensor codes = string_codes(proto.texts, labels);
  Tensor shaped = Tensor::borrow(DType::i64, Dims(proto.dims), codes.data(), codes.owner());
  if (shaped.element_count() != codes.element_count()) {
    fail("the shape [{}] needs {} strings, but the file has {}", join(proto.dims),
         shaped.element_count(), codes.element_count());
  }
  return shaped;
}

DType input_dtype(int64_t data_type) {
  return data_type == string_data_type ? string_type.held_in : dtype_from_onnx(data_type);
}

Datum input_datum(Value value, int64_t data_type) {
  return {value, data_type == string_data_type ? &string_type : nullptr};
}

Value output_tensor(const Datum& datum, std::string_view name, const Labels& labels) {
  const NarrowType* stated = nullptr;
  if (std::ranges::count(labels.string_values, name) > 0) stated = &string_type;
  if (std::ranges::any_of(labels.maps, [&](const auto& map) { return map.first == name; }))
    stated = &map_type;
  if (stated != nullptr && datum.narrow == stated) return datum.value;
  if (datum.narrow == &string_type) fail("it holds strings, but the file does not say so");
  const Value value = datum.tensor();
  if (stated != nullptr) fail("it is {}, and not what the file says that it holds", value.type());
  return value;
}

}  // namespace supple::onnx

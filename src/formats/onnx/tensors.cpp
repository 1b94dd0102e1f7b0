#include "formats/onnx/tensors.h"

#include <algorithm>
#include <array>
#include <charconv>

#include "base/integers.h"
#include "base/mistaken_files.h"
#include "base/side_files.h"

namespace supple::onnx {
namespace {

struct ElementType {
  std::string_view name;
  std::optional<DType> dtype;
};

/// By their numbers in `TensorProto.DataType`.
constexpr std::array<ElementType, 29> element_types = {{
    {"undefined"},
    {"float", DType::f32},
    {"uint8", DType::u8},
    {"int8", DType::i8},
    {"uint16"},
    {"int16", DType::i16},
    {"int32", DType::i32},
    {"int64", DType::i64},
    {"string"},
    {"bool", DType::boolean},
    {"float16", DType::f16},
    {"double", DType::f64},
    {"uint32"},
    {"uint64"},
    {"complex64"},
    {"complex128"},
    {"bfloat16", DType::bf16},
    {"float8e4m3fn"},
    {"float8e4m3fnuz"},
    {"float8e5m2"},
    {"float8e5m2fnuz"},
    {"uint4"},
    {"int4"},
    {"float4e2m1"},
    {"float8e8m0"},
    {"uint2"},
    {"int2"},
    {"float6e2m3"},
    {"float6e3m2"},
}};

int64_t parse_count(std::string_view key, std::string_view text) {
  int64_t count = -1;
  if (std::from_chars(text.begin(), text.end(), count).ptr != text.end() || count < 0) {
    fail("its external data has the {} {}", key, quote(text));
  }
  return count;
}

Tensor from_numbers(const TensorProto& proto, const Tensor& wanted) {
  if (std::ssize(proto.numbers) != wanted.element_count()) {
    fail("{} needs {} elements, but the file has {}", wanted, wanted.element_count(),
         proto.numbers.size());
  }
  Tensor tensor = Tensor::empty(wanted.dtype(), wanted.shape());
  // The 16-bit floats are given as their bits.
  const DType dtype = is_half(wanted.dtype()) ? DType::i16 : wanted.dtype();
  for (int64_t i = 0; i < tensor.element_count(); ++i) {
    write_number(dtype, tensor.data() + i * size_of(dtype), proto.numbers[i]);
  }
  return tensor;
}

/// Each place is one number that counts elements, or one for each axis.
Tensor from_sparse(const Tensor& values, const Tensor& places, const Tensor& wanted) {
  const int64_t count = values.element_count();
  const bool is_by_axis = places.rank() == 2;
  const Dims sizes = is_by_axis ? wanted.shape() : Dims{wanted.element_count()};
  if (!is_integer(places.dtype()) ||
      places.shape() != (is_by_axis ? Dims{count, std::ssize(sizes)} : Dims{count}))
    fail("the indices {} do not suit {} values of {}", places, count, wanted);
  Tensor tensor = Tensor::empty(wanted.dtype(), wanted.shape());
  std::fill_n(tensor.data(), tensor.byte_count(), std::byte{0});
  const int64_t width = size_of(wanted.dtype());
  for (int64_t i = 0, next = 0; i < count; ++i) {
    int64_t offset = 0;
    for (const int64_t size : sizes) {
      const int64_t index = std::get<int64_t>(element_at(places, next++));
      if (index < 0 || index >= size) fail("the index {} is outside {}", index, wanted);
      offset = offset * size + index;
    }
    std::copy_n(values.data() + i * width, width, tensor.data() + offset * width);
  }
  return tensor;
}

}  // namespace

std::string_view type_name(int64_t data_type) {
  const bool is_known = data_type >= 0 && data_type < std::ssize(element_types);
  return is_known ? element_types[data_type].name : "unknown";
}

DType dtype_from_onnx(int64_t data_type) {
  if (data_type < 0 || data_type >= std::ssize(element_types))
    fail("the element type {} is not supported", data_type);
  const ElementType& type = element_types[data_type];
  if (!type.dtype) fail("the element type {} is not supported", type.name);
  return *type.dtype;
}

bool has_dtype(int64_t data_type) {
  return data_type >= 0 && data_type < std::ssize(element_types) && element_types[data_type].dtype;
}

int64_t dtype_to_onnx(DType dtype) {
  return std::ranges::find(element_types, dtype, &ElementType::dtype) - element_types.begin();
}

MappedFile TensorLoader::raw_bytes(const TensorProto& proto) {
  if (proto.is_external) return external_bytes(proto, std::nullopt);
  return {proto.raw_data.value_or(""), file_.owner};
}

MappedFile TensorLoader::external_bytes(const TensorProto& proto, std::optional<int64_t> given) {
  std::filesystem::path location;
  int64_t offset = 0;
  for (const auto& [key, value] : proto.external_data) {
    if (key == "location") location = std::filesystem::path(value).lexically_normal();
    if (key == "offset") offset = parse_count(key, value);
    if (key == "length") given = parse_count(key, value);
  }
  if (path_.empty()) {
    fail("its data is in the file {}, and a model that is given as bytes has no folder",
         quote(location.string()));
  }
  MappedFile& file = external_files_[location];
  const std::filesystem::path path = path_.parent_path() / location;
  if (!file.owner) {
    file = at_place([] { return "its external data"; },
                    [&] { return open_side_file(path_, location); });
    refuse_lfs_pointer(path, file.bytes);
  }
  const int64_t length = given.value_or(std::max<int64_t>(std::ssize(file.bytes) - offset, 0));
  if (checked_add(offset, length) > std::ssize(file.bytes)) {
    fail("its external data is truncated: it needs {} bytes from offset {} of {}, which has {}",
         length, offset, path.string(), file.bytes.size());
  }
  return {file.bytes.substr(offset, length), file.owner};
}

Tensor TensorLoader::load(const TensorProto& proto) {
  const Tensor wanted = Tensor::borrow(dtype_from_onnx(proto.data_type), Dims(proto.dims), nullptr);
  if (const std::vector<TensorProto>& parts = proto.sparse_parts; !parts.empty()) {
    const Tensor values = load(parts[0]);
    const bool has_none = values.element_count() == 0;  // The indices may then be left out.
    return from_sparse(values, has_none ? Tensor::empty(DType::i64, {0}) : load(parts[1]).dense(),
                       wanted);
  }
  if (!proto.is_external && !proto.raw_data) return from_numbers(proto, wanted);
  const MappedFile source = proto.is_external
                                ? external_bytes(proto, wanted.byte_count())
                                : MappedFile{proto.raw_data.value_or(""), file_.owner};
  if (std::ssize(source.bytes) != wanted.byte_count()) {
    fail("{} needs {} bytes, but the file has {}", wanted, wanted.byte_count(),
         source.bytes.size());
  }
  return Tensor::borrow(wanted.dtype(), wanted.shape(), source.bytes.data(), source.owner);
}

}  // namespace supple::onnx

#include "cli/npy.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>

#include "base/files.h"
#include "base/integers.h"
#include "base/number.h"

namespace supple::cli {
namespace {

constexpr std::string_view magic = "\x93NUMPY";
/// By dtype.
constexpr std::array<std::string_view, all_dtypes.size()> type_codes = {
    "b1", "u1", "i1", "i2", "i4", "i8", "f2", "", "f4", "f8"};

/// The text between `open` and `close` that follows a key in the header's dictionary.
std::string_view field(std::string_view header, std::string_view key, char open, char close) {
  const size_t named = header.find(strformat("'{}':", key));
  const size_t start =
      named == std::string_view::npos ? named : header.find(open, named + key.size() + 3);
  const size_t end = start == std::string_view::npos ? start : header.find(close, start + 1);
  if (end == std::string_view::npos) fail("its header has no {}", key);
  return header.substr(start + 1, end - start - 1);
}

Dims parse_tuple(std::string_view text) {
  Dims shape;
  for (std::string_view size : split(text, ',')) {
    size.remove_prefix(std::min(size.find_first_not_of(' '), size.size()));
    int64_t value = 0;
    if (size.empty()) continue;
    if (std::from_chars(size.begin(), size.end(), value).ec != std::errc())
      fail("its shape is ({})", text);
    shape.push_back(value);
  }
  return shape;
}

Dims reversed(const Dims& dims) {
  Dims result;
  for (size_t axis = dims.size(); axis-- > 0;) result.push_back(dims[axis]);
  return result;
}

Tensor parse_npy(std::string_view bytes) {
  if (!bytes.starts_with(magic) || bytes.size() < magic.size() + 6) fail("it is not a .npy file");
  const size_t length_bytes = bytes[magic.size()] == 1 ? 2 : 4;
  bytes.remove_prefix(magic.size() + 2);
  size_t length = 0;
  for (size_t i = length_bytes; i-- > 0;)
    length = length << 8 | static_cast<unsigned char>(bytes[i]);
  if (length_bytes + length > bytes.size()) fail("it is truncated within its header");
  const std::string_view header = bytes.substr(length_bytes, length);
  const std::string_view data = bytes.substr(length_bytes + length);

  const std::string_view code = field(header, "descr", '\'', '\'');
  const auto* known =
      code.size() == 3 ? std::ranges::find(type_codes, code.substr(1)) : type_codes.end();
  if (known == type_codes.end()) fail("its dtype {} is not supported", quote(code));
  const DType dtype = all_dtypes[known - type_codes.begin()];
  const Dims shape = parse_tuple(field(header, "shape", '(', ')'));
  Tensor stored = Tensor::borrow(dtype, shape, data.data());
  if (stored.byte_count() > std::ssize(data)) {
    fail("it is truncated: {} needs {} bytes, and there are {}", stored, stored.byte_count(),
         data.size());
  }
  if (header.find("True") != std::string_view::npos) {  // Only `fortran_order` can be that.
    stored =
        stored.view(shape, reversed(Tensor::borrow(dtype, reversed(shape), nullptr).strides()));
  }
  Tensor tensor = stored.clone();
  for (int64_t i = 0; code[0] == '>' && i < tensor.byte_count(); i += size_of(dtype)) {
    std::reverse(tensor.data() + i, tensor.data() + i + size_of(dtype));
  }
  return tensor;
}

}  // namespace

Tensor read_npy(const std::filesystem::path& path) {
  const MappedFile file = map_file(path);
  return at_place([&] { return path.string(); }, [&] { return parse_npy(file.bytes); });
}

void write_npy(const std::filesystem::path& path, const Tensor& tensor) {
  if (tensor.dtype() == DType::bf16) {
    const Tensor wide = Tensor::empty(DType::f32, tensor.shape());
    for (int64_t i = 0; i < wide.element_count(); ++i)
      wide.data<float>()[i] = static_cast<float>(as_real(element_at(tensor, i)));
    return write_npy(path, wide);
  }
  std::string header = strformat("{{'descr': '{}{}', 'fortran_order': False, 'shape': ({}{})}}",
                                 size_of(tensor.dtype()) == 1 ? '|' : '<',
                                 type_codes[static_cast<size_t>(tensor.dtype())],
                                 join(tensor.shape()), tensor.rank() == 1 ? "," : "");
  const int64_t prefix = std::ssize(magic) + 4;
  header.resize(round_up(prefix + std::ssize(header) + 1, 64) - prefix, ' ');
  header.back() = '\n';
  std::string contents(magic);
  contents +=
      {'\1', '\0', static_cast<char>(header.size() & 0xff), static_cast<char>(header.size() >> 8)};
  contents += header;
  contents.resize(contents.size() + tensor.byte_count());
  tensor.copy_to(contents.data() + prefix + header.size());
  write_file(path, contents);
}

Tensor as_written(const Tensor& tensor, DType wanted) {
  if (wanted != DType::bf16 || tensor.dtype() != DType::f32) return tensor;
  Tensor narrow = Tensor::empty(wanted, tensor.shape());
  for (int64_t i = 0; i < narrow.element_count(); ++i) {
    const Number number = element_at(tensor, i);
    if (convert(number, wanted) != number && !std::isnan(as_real(number))) return tensor;
    write_number(wanted, narrow.data() + i * size_of(wanted), number);
  }
  return narrow;
}

}  // namespace supple::cli

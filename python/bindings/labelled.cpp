#include "labelled.h"

#include <algorithm>
#include <numeric>

#include "base/fail.h"
#include "interruptible.h"
#include "supple/gpu.h"

namespace supple::python {
namespace {

nb::object owned(PyObject* made) {
  if (made == nullptr) throw nb::python_error();
  return nb::steal(made);
}

nb::object object_array(nb::handle items) {
  static const nb::handle convert =
      nb::object(nb::module_::import_("numpy").attr("asarray")).release();
  return convert(items, nb::handle(reinterpret_cast<PyObject*>(&PyBaseObject_Type)));
}

/// It lasts as long as the `str` or the `bytes` does.
std::string_view bytes_in(nb::handle text) {
  Py_ssize_t size = 0;
  char* bytes = nullptr;
  if (nb::isinstance<nb::bytes>(text)) {
    PyBytes_AsStringAndSize(text.ptr(), &bytes, &size);
    return {bytes, static_cast<size_t>(size)};
  }
  const char* utf8 = PyUnicode_AsUTF8AndSize(text.ptr(), &size);
  if (utf8 == nullptr) throw nb::python_error();
  return {utf8, static_cast<size_t>(size)};
}

nb::object key_object(const TensorInfo::Key& key) {
  const auto* text = std::get_if<std::string>(&key);
  return text != nullptr ? nb::object(to_text(*text)) : nb::int_(std::get<std::int64_t>(key));
}

Tensor on_host(const Tensor& tensor) {
  return tensor.device().is_gpu() ? to_device(tensor, {}) : tensor.dense();
}

}  // namespace

std::int64_t CallStrings::code_of(std::string_view text, const std::vector<std::string>& known) {
  const auto found = std::lower_bound(known.begin(), known.end(), text);
  if (found != known.end() && *found == text) return found - known.begin();
  const auto [entry, is_new] =
      new_codes_.try_emplace(std::string(text), std::ssize(known) + std::ssize(new_strings_));
  if (is_new) new_strings_.emplace_back(entry->first);
  return entry->second;
}

Tensor CallStrings::encode(nb::handle object, const TensorInfo& input) {
  return call_python([&] {
    if (const nb::object dtype = nb::getattr(object, "dtype", nb::none()); !dtype.is_none()) {
      const nb::object kind = nb::getattr(dtype, "kind", nb::none());
      if (kind.is_none() || bytes_in(kind).find_first_of("OUST") == std::string_view::npos)
        fail("input {} should be strings, but its dtype is {}", quote(input.name),
             nb::str(dtype).c_str());
    }
    const nb::object array = object_array(object);
    Dims shape;
    for (const nb::handle size : array.attr("shape")) shape.push_back(nb::cast<std::int64_t>(size));
    Tensor codes = Tensor::empty(DType::i64, shape);
    auto* next = codes.data<std::int64_t>();
    for (const nb::handle item : nb::list(array.attr("ravel")().attr("tolist")())) {
      const bool is_text = nb::isinstance<nb::str>(item) || nb::isinstance<nb::bytes>(item);
      if (!is_text && PySequence_Check(item.ptr()) != 0)
        fail("input {} should be strings, but has rows of different lengths", quote(input.name));
      *next++ = code_of(bytes_in(is_text ? item : nb::str(item)), *input.strings);
    }
    return codes;
  });
}

nb::object CallStrings::decode(const Tensor& codes, const TensorInfo& output) const {
  const Tensor dense = on_host(codes);
  const std::vector<std::string>& known = *output.strings;
  std::unordered_map<std::int64_t, nb::object> made;
  nb::list items;
  for (const std::int64_t code : std::span(dense.data<std::int64_t>(), dense.element_count())) {
    nb::object& text = made[code];
    if (!text.is_valid())
      text =
          to_text(code < std::ssize(known) ? known.at(code) : new_strings_.at(code - known.size()));
    items.append(text);
  }
  if (dense.rank() == 1) return object_array(items);
  nb::list shape;
  for (const std::int64_t size : dense.shape()) shape.append(size);
  return object_array(items).attr("reshape")(shape);
}

nb::object map_keys(const TensorInfo& info) {
  if (info.keys.empty()) return nb::none();
  nb::list keys;
  for (const TensorInfo::Key& key : info.keys) keys.append(key_object(key));
  return keys;
}

nb::object as_maps(const Tensor& rows, const TensorInfo& output) {
  const Tensor dense = on_host(rows);
  const size_t width = output.keys.size();
  SUPPLE_ASSERT(dense.dtype() == DType::f32 && std::cmp_equal(dense.shape()[1], width));
  std::vector<size_t> columns(width);
  std::iota(columns.begin(), columns.end(), 0);
  if (!std::ranges::is_sorted(output.keys))
    std::ranges::stable_sort(columns, {}, [&](size_t i) -> auto& { return output.keys[i]; });
  std::vector<nb::object> keys;
  keys.reserve(width);
  for (const size_t column : columns) keys.push_back(key_object(output.keys[column]));
  nb::list maps;
  nb::object map = nb::dict();
  for (std::int64_t row = 0; row < dense.shape()[0]; ++row) {
    // A copy of the last one has its keys in place, which is much quicker than inserting them.
    if (row > 0) map = owned(PyDict_Copy(map.ptr()));
    const float* values = dense.data<float>() + row * width;
    for (size_t i = 0; i < width; ++i) {
      const nb::object value = owned(PyFloat_FromDouble(values[columns[i]]));
      if (PyDict_SetItem(map.ptr(), keys[i].ptr(), value.ptr()) != 0) throw nb::python_error();
    }
    maps.append(map);
  }
  return maps;
}

}  // namespace supple::python

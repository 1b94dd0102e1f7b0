#include "guard.h"

#include <bit>

#include "torch_internals.h"

namespace supple::python {
namespace {

/// Floats compare by their bits, and other values by `==` if they have one type.
bool is_same_value(nb::handle given, nb::handle expected) {
  if (given.is(expected)) return true;
  if (!given.is_valid() || !given.type().is(expected.type())) return false;
  if (PyFloat_Check(given.ptr())) {
    const auto bits = [](nb::handle x) {
      return std::bit_cast<std::int64_t>(PyFloat_AsDouble(x.ptr()));
    };
    return bits(given) == bits(expected);
  }
  if (PyLong_Check(given.ptr()) || PyUnicode_Check(given.ptr())) return given.equal(expected);
  return nb::module_::import_("supple._torch.guards")
      .attr("is_same_value")(given, expected)
      .is(Py_True);
}

/// A number that changes whenever the dict does, or 0 where Python does not offer one.
std::uint64_t version_of_dict([[maybe_unused]] nb::handle container) {
#if PY_VERSION_HEX < 0x030C0000
  if (PyDict_Check(container.ptr()))
    return reinterpret_cast<PyDictObject*>(container.ptr())->ma_version_tag;
#endif
  return 0;
}

/// An item of a dict, a list or a class, or what a cell holds. It is not valid if there is none.
nb::object item_of(nb::handle container, nb::handle key) {
  if (PyDict_Check(container.ptr())) return nb::borrow(PyDict_GetItem(container.ptr(), key.ptr()));
  nb::object item =
      nb::steal(key.is_none() ? PyObject_GetAttrString(container.ptr(), "cell_contents")
                              : PyObject_GetItem(container.ptr(), key.ptr()));
  if (!item.is_valid()) PyErr_Clear();
  return item;
}

bool is_dense(const dlpack::View& view) {
  const std::uint64_t order = stride_order(view);
  std::int64_t expected = 1;
  for (int place = view.ndim - 1; place >= 0; --place) {
    const int axis = axis_at(order, place);
    if (view.shape[axis] > 1 && view.strides[axis] != expected) return false;
    expected *= view.shape[axis];
  }
  return true;
}

using Part = Mismatch::Part;

/// Notes the mismatch, and gives false.
bool differs(Leaves& leaves, Part part, size_t position, nb::handle found, nb::handle key = {}) {
  leaves.mismatch = {part, position, nb::borrow(key), nb::borrow(found)};
  return false;
}

}  // namespace

Guard::Guard(const nb::list& pattern, const nb::list& watches, const nb::list& probes,
             const nb::list& held, size_t input_count)
    : input_count_(input_count) {
  for (const nb::handle step : pattern) {
    const nb::handle keys = step[2];
    pattern_.push_back({static_cast<Kind>(nb::cast<int>(step[0])), step[1], keys,
                        static_cast<Py_ssize_t>(nb::len(keys))});
  }
  for (const nb::handle watch : watches) {
    watches_.push_back({watch[0], nb::cast<Py_ssize_t>(watch[1])});
    for (const nb::handle entry : watch[2])
      watches_.back().entries.push_back({entry[0], entry[1], nb::cast<Py_ssize_t>(entry[2])});
  }
  for (const nb::handle probe : probes) probes_.emplace_back(probe[0], probe[1]);
  for (const nb::handle entry : held) held_.emplace_back(nb::cast<size_t>(entry[0]), entry[1]);
  is_grad_enabled_ = probes_.at(0).second.is(Py_True);
}

bool Guard::match(nb::handle object, const Step*& next, Leaves& leaves) const {
  const Step& step = *next++;
  const auto mismatch = [&] {
    return differs(leaves, Part::pattern, &step - pattern_.data(), object);
  };
  if (step.kind == Kind::constant) return is_same_value(object, step.value) || mismatch();
  if (step.kind == Kind::input) {
    leaves.inputs.push_back({nb::borrow(object)});
    return (step.value.is_none() ? is_plain_tensor(object) : object.type().is(step.value)) ||
           mismatch();
  }
  // A call with no keywords has no dict.
  if (!object.is_valid()) {
    leaves.containers.push_back(nb::none());
    return step.count == 0 || mismatch();
  }
  if (!object.type().is(step.value)) return mismatch();
  leaves.containers.push_back(nb::borrow(object));
  if (step.kind == Kind::object) return match(nb::getattr(object, "__dict__"), next, leaves);
  PyObject* raw = object.ptr();
  const bool is_tuple = PyTuple_Check(raw);
  if ((is_tuple ? PyTuple_Size(raw) : PyObject_Size(raw)) != step.count) return mismatch();
  Py_ssize_t position = 0;
  for (Py_ssize_t i = 0; i < step.count; ++i) {
    PyObject* key = nullptr;
    PyObject* item = nullptr;
    if (step.kind == Kind::sequence) {
      item = is_tuple ? PyTuple_GetItem(raw, i) : PyList_GetItem(raw, i);
    } else if (PyDict_Next(raw, &position, &key, &item) == 0 ||
               !is_same_value(key, PyTuple_GetItem(step.keys.ptr(), i))) {
      return mismatch();
    }
    if (!match(item, next, leaves)) return false;
  }
  return true;
}

bool Guard::match(Watch& watch, Leaves& leaves) {
  const std::uint64_t version = version_of_dict(watch.container);
  if (version != 0 && version == watch.version) {
    // The dict still holds what was last found in it. The inputs come first among the entries.
    for (const Entry& entry : watch.entries) {
      if (entry.input < 0) break;
      leaves.inputs[entry.input].object = nb::borrow(entry.value);
    }
    return true;
  }
  watch.version = 0;
  const size_t position = &watch - watches_.data();
  if (watch.size >= 0 && PyObject_Size(watch.container.ptr()) != watch.size)
    return differs(leaves, Part::watch_size, position, watch.container);
  for (Entry& entry : watch.entries) {
    nb::object item = item_of(watch.container, entry.key);
    const bool fits = entry.input < 0 ? is_same_value(item, entry.value)
                                      : item.is_valid() && is_plain_tensor(item);
    if (!fits) return differs(leaves, Part::watch_entry, position, item, entry.key);
    if (entry.input < 0) continue;
    entry.value = item;
    leaves.inputs[entry.input].object = std::move(item);
  }
  watch.version = version;
  return true;
}

bool Guard::match_modes(Leaves& leaves) {
  const std::optional<int> key = mode_key();
  if (key && key == mode_key_) return true;
  for (size_t i = 0; i < probes_.size(); ++i) {
    if (const nb::object now = probes_[i].first(); !now.is(probes_[i].second))
      return differs(leaves, Part::probe, i, now);
  }
  mode_key_ = key;
  return true;
}

bool Guard::match_tensors(Leaves& leaves) {
  const bool is_first = kinds_.empty();
  kinds_.resize(leaves.inputs.size());
  for (size_t i = 0; i < leaves.inputs.size(); ++i) {
    if (i >= argument_count_ && !is_grad_enabled_ && !needs_dense_) break;
    const nb::handle input = leaves.inputs[i].object;
    if (!is_plain_tensor(input)) continue;
    TensorKind kind{.requires_grad = is_grad_enabled_ && requires_grad(input)};
    // The runner checks the dtypes and shapes of all inputs, and the rest matters less for weights.
    if (i < argument_count_ || needs_dense_) {
      const dlpack::View* view = leaves.inputs[i].look();
      if (view == nullptr || (needs_dense_ && !is_dense(*view)) ||
          (needs_no_offset_ && nb::cast<std::int64_t>(input.attr("storage_offset")()) != 0)) {
        return differs(leaves, Part::tensor, i, input);
      }
      kind.order = stride_order(*view);
      kind.dtype = view->dtype;
    }
    if (is_first) kinds_[i] = kind;
    if (kind != kinds_[i]) return differs(leaves, Part::tensor, i, input);
  }
  return true;
}

bool Guard::matches(nb::handle args, nb::handle kwargs, Leaves& leaves) {
  leaves.inputs.reserve(input_count_);
  const Step* next = pattern_.data();
  if (!match(args, next, leaves) || !match(kwargs, next, leaves)) return false;
  argument_count_ = leaves.inputs.size();
  leaves.inputs.resize(input_count_);
  if (!match_modes(leaves)) return false;
  for (Watch& watch : watches_) {
    if (!match(watch, leaves)) return false;
  }
  for (const auto& [input, tensor] : held_) leaves.inputs[input].object = nb::borrow(tensor);
  return match_tensors(leaves);
}

}  // namespace supple::python

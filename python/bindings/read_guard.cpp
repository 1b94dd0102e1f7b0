#include "read_guard.h"

#include <bit>

#include "dict_versions.h"

namespace supple::python {
namespace {

using Part = Mismatch::Part;

/// Takes what a call into Python returned. An error there means that something is absent.
nb::object or_absent(PyObject* result) {
  if (result == nullptr) {
    if (PyErr_ExceptionMatches(PyExc_Exception) == 0) throw nb::python_error();
    PyErr_Clear();
  }
  return nb::steal(result);
}

}  // namespace

bool is_same_value(nb::handle given, nb::handle expected) {
  if (given.is(expected)) return true;
  if (!given.is_valid() || !expected.is_valid() || !given.type().is(expected.type())) return false;
  if (PyFloat_CheckExact(given.ptr())) {
    const auto bits = [](nb::handle x) {
      return std::bit_cast<std::int64_t>(PyFloat_AsDouble(x.ptr()));
    };
    return bits(given) == bits(expected);
  }
  if (PyLong_CheckExact(given.ptr()) || PyUnicode_CheckExact(given.ptr()))
    return given.equal(expected);
  return nb::module_::import_("supple._torch.guards")
      .attr("is_same_value")(given, expected)
      .is(Py_True);
}

ReadGuard::ReadGuard(nb::handle description) {
  const nb::object absent = description.attr("absent");
  const auto present = [&](nb::handle value) { return value.is(absent) ? nb::handle() : value; };
  for (const nb::handle read : description.attr("instances"))
    instances_.push_back({read[0], read[1], present(read[2])});
  for (const nb::handle read : description.attr("contents")) {
    Contents contents{read[0], nb::cast<Py_ssize_t>(read[1]), nb::cast<bool>(read[2]), {}};
    for (const nb::handle entry : read[4]) {
      const nb::handle value = entry[1];
      contents.entries.push_back(
          {entry[0], present(value), nb::cast<Py_ssize_t>(entry[2]), value.type()});
    }
    versions_.push_back({nb::cast<bool>(read[3]) ? version_of_dict(contents.container) : nullptr});
    contents_.push_back(std::move(contents));
  }
  for (size_t position = 0; position < contents_.size(); ++position) {
    for (const Entry& entry : contents_[position].entries) {
      if (entry.input >= 0) weights_.emplace_back(position, &entry);
    }
  }
  for (const nb::handle read : description.attr("fields")) {
    const nb::handle descriptor = read[1];
    void* const get = PyType_GetSlot(Py_TYPE(descriptor.ptr()), Py_tp_descr_get);
    fields_.push_back({read[0], descriptor, reinterpret_cast<descrgetfunc>(get), present(read[2])});
  }
  // These compare with the marker of absence itself, which a context variable may be told to give.
  for (const nb::handle read : description.attr("probes")) probes_.push_back({read[0], read[1]});
}

bool ReadGuard::instances_hold(Leaves& leaves) const {
  for (const Instance& read : instances_) {
    const bool holds =
        read.owner.type().is(read.type) &&
        (!read.attributes.is_valid() ||
         or_absent(PyObject_GenericGetDict(read.owner.ptr(), nullptr)).is(read.attributes));
    if (!holds) return leaves.differ(Part::instance, &read - instances_.data(), read.owner);
  }
  return true;
}

bool ReadGuard::contents_hold(size_t position, Leaves& leaves) {
  Contents& contents = contents_[position];
  Version& version = versions_[position];
  const std::uint64_t at_start = version.now == nullptr ? 0 : *version.now;
  version.matched = 0;
  PyObject* const container = contents.container.ptr();
  const bool is_dict = PyDict_Check(container);
  if (contents.size >= 0 &&
      contents.size != (is_dict ? PyDict_Size(container) : PyList_Size(container)))
    return leaves.differ(Part::size, position, container);
  Py_ssize_t cursor = 0;
  for (Entry& entry : contents.entries) {
    PyObject* found = nullptr;
    if (!is_dict) {
      const Py_ssize_t index = PyLong_AsSsize_t(entry.key.ptr());
      if (index < PyList_Size(container)) found = PyList_GetItem(container, index);
    } else if (contents.is_whole) {
      PyObject* key = nullptr;
      if (PyDict_Next(container, &cursor, &key, &found) == 0 || !is_same_value(key, entry.key))
        return leaves.differ(Part::size, position, container);
    } else {
      found = PyDict_GetItem(container, entry.key.ptr());
    }
    nb::object item = nb::borrow(found);
    const bool fits = entry.input < 0 ? is_same_value(item, entry.value)
                                      : item.is_valid() && item.type().is(entry.type);
    if (!fits) return leaves.differ(Part::entry, position, item, entry.key);
    if (entry.input < 0) continue;
    entry.value = item;
    leaves.inputs[entry.input].object = std::move(item);
  }
  version.matched = at_start;
  return true;
}

bool ReadGuard::answers_hold(Leaves& leaves) const {
  for (const Field& read : fields_) {
    const nb::object now =
        or_absent(read.get(read.descriptor.ptr(), read.owner.ptr(), read.owner.type().ptr()));
    if (!is_same_value(now, read.value))
      return leaves.differ(Part::field, &read - fields_.data(), now);
  }
  for (const Probe& read : probes_) {
    const nb::object now = or_absent(PyObject_CallNoArgs(read.ask.ptr()));
    if (!is_same_value(now, read.value))
      return leaves.differ(Part::probe, &read - probes_.data(), now);
  }
  return true;
}

bool ReadGuard::holds(Leaves& leaves) {
  if (!instances_hold(leaves)) return false;
  const auto is_unchanged = [&](size_t position) {
    const Version& version = versions_[position];
    return version.now != nullptr && *version.now == version.matched;
  };
  // A dict that has not changed still holds the weights that were last found in it. They are taken
  // before any Python runs, as another thread could then free them.
  std::pmr::vector<size_t> changed(leaves.inputs.get_allocator());
  for (size_t position = 0; position < versions_.size(); ++position) {
    if (!is_unchanged(position)) changed.push_back(position);
  }
  for (const auto& [position, entry] : weights_) {
    if (is_unchanged(position)) leaves.inputs[entry->input].object = nb::borrow(entry->value);
  }
  for (const size_t position : changed) {
    if (!contents_hold(position, leaves)) return false;
  }
  return answers_hold(leaves);
}

}  // namespace supple::python

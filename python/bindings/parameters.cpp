#include "parameters.h"

#include <algorithm>

#include "read_guard.h"

namespace supple::python {

Parameters::Parameters(nb::handle description) {
  for (const nb::handle each : description)
    parameters_.push_back({nb::cast<Py_ssize_t>(each[0]), each[1], nb::cast<bool>(each[2])});
}

size_t Parameters::find(nb::handle name) const {
  // Names that are written in code are interned, so the first search nearly always finds it.
  auto found = std::ranges::find(parameters_, name.ptr(),
                                 [](const Parameter& each) { return each.name.ptr(); });
  if (found == parameters_.end()) {
    found = std::ranges::find_if(
        parameters_, [&](const Parameter& each) { return is_same_value(name, each.name); });
  }
  return found - parameters_.begin();
}

bool Parameters::bind(nb::handle args, nb::handle kwargs,
                      std::pmr::vector<nb::handle>& values) const {
  const Py_ssize_t by_position = PyTuple_Size(args.ptr());
  const Py_ssize_t by_name = kwargs.is_valid() ? PyDict_Size(kwargs.ptr()) : 0;
  if (parameters_.empty() || by_position + by_name != std::ssize(parameters_)) return false;
  values.reserve(parameters_.size());
  for (const Parameter& each : parameters_) {
    const bool is_given = each.position >= 0 && each.position < by_position;
    values.emplace_back(is_given ? PyTuple_GetItem(args.ptr(), each.position) : nullptr);
  }
  size_t last_extra = 0;
  PyObject* name = nullptr;
  PyObject* value = nullptr;
  for (Py_ssize_t next = 0; by_name > 0 && PyDict_Next(kwargs.ptr(), &next, &name, &value) != 0;) {
    const size_t place = find(name);
    if (!PyUnicode_CheckExact(name) || place == parameters_.size()) return false;
    if (parameters_[place].is_extra) {
      if (place < last_extra) return false;
      last_extra = place;
    }
    values[place] = value;
  }
  // There are as many arguments as parameters, so if each has one, none has two.
  return std::ranges::all_of(values, &nb::handle::is_valid);
}

}  // namespace supple::python

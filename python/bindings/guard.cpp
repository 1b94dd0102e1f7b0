#include "guard.h"

#include <algorithm>

#include "torch_internals.h"

namespace supple::python {
namespace {

using Part = Mismatch::Part;

/// A set among the arguments is compared by its items, on every call.
bool is_same_argument(nb::handle given, nb::handle expected) {
  if (given.is(expected)) return true;
  const bool are_sets =
      Py_IS_TYPE(given.ptr(), &PySet_Type) && Py_IS_TYPE(expected.ptr(), &PySet_Type);
  return are_sets ? given.equal(expected) : is_same_value(given, expected);
}

}  // namespace

Guard::Guard(nb::handle description)
    : parameters_(description.attr("parameters")),
      reads_(description),
      input_count_(nb::cast<size_t>(description.attr("input_count"))),
      heeds_requires_grad_(nb::cast<bool>(description.attr("heeds_requires_grad"))) {
  for (const nb::handle step : description.attr("pattern")) {
    const nb::handle keys = step[2];
    pattern_.push_back({static_cast<Kind>(nb::cast<int>(step[0])), step[1], keys,
                        static_cast<Py_ssize_t>(nb::len(keys)), nb::cast<bool>(step[3])});
  }
  for (const nb::handle mode : description.attr("modes")) modes_.emplace_back(mode[0], mode[1]);
  draws_ = nb::cast<bool>(description.attr("draws"));
  for (const nb::handle entry : description.attr("held"))
    held_.emplace_back(nb::cast<size_t>(entry[0]), entry[1]);
  for (const nb::handle object : description.attr("not_arguments"))
    not_arguments_.insert(object.ptr());
  for (const nb::handle name : description.attr("absent_attributes"))
    absent_attributes_.push_back(name);
}

bool Guard::match_arguments(nb::handle args, nb::handle kwargs, Leaves& leaves) const {
  const Step* next = pattern_.data();
  size_t root = 0;
  if (match(args, next, leaves)) {
    root = next - pattern_.data();
    if (match(kwargs, next, leaves)) return true;
  }
  // Only a mismatch in the count or the keywords can come from how the arguments were passed.
  return leaves.mismatch.position == root && match_by_parameters(args, kwargs, leaves);
}

bool Guard::match_by_parameters(nb::handle args, nb::handle kwargs, Leaves& leaves) const {
  std::pmr::vector<nb::handle> values(leaves.inputs.get_allocator());
  if (!parameters_.bind(args, kwargs, values)) return false;
  leaves.inputs.clear();
  leaves.containers.clear();
  auto value = values.begin();
  for (const Step* next = pattern_.data(); next != pattern_.data() + pattern_.size();) {
    // The function never saw the traced call's own tuple or dict.
    leaves.containers.push_back(nb::none());
    for (Py_ssize_t count = next++->count; count > 0; --count) {
      if (!match(*value++, next, leaves)) return false;
    }
  }
  return true;
}

bool Guard::match(nb::handle object, const Step*& next, Leaves& leaves) const {
  const Step& step = *next++;
  const auto mismatch = [&] {
    return leaves.differ(Part::pattern, &step - pattern_.data(), object);
  };
  if (step.kind == Kind::constant) return is_same_argument(object, step.value) || mismatch();
  if (step.kind == Kind::same_leaf)
    return object.is(leaves.inputs[nb::cast<size_t>(step.value)].object) || mismatch();
  if (step.kind == Kind::same_container)
    return object.is(leaves.containers[nb::cast<size_t>(step.value)]) || mismatch();
  // A call with no keywords has no dict.
  if (!object.is_valid()) {
    leaves.containers.push_back(nb::none());
    return step.count == 0 || mismatch();
  }
  if (step.kind == Kind::passed) {
    leaves.containers.push_back(nb::borrow(object));
    return object.is(step.value) || object.type().is(step.value) || mismatch();
  }
  if (!object.type().is(step.value)) return mismatch();
  if (step.kind == Kind::leaf) {
    leaves.inputs.push_back({nb::borrow(object)});
    return true;
  }
  leaves.containers.push_back(nb::borrow(object));
  if (step.kind != Kind::object && !match_items(object, step, next, leaves)) return false;
  if (!step.has_attributes) return true;
  const nb::object attributes = nb::steal(PyObject_GenericGetDict(object.ptr(), nullptr));
  if (!attributes.is_valid()) throw nb::python_error();
  return match(attributes, next, leaves);
}

bool Guard::match_items(nb::handle object, const Step& step, const Step*& next,
                        Leaves& leaves) const {
  const auto mismatch = [&] {
    return leaves.differ(Part::pattern, &step - pattern_.data(), object);
  };
  PyObject* raw = object.ptr();
  const bool is_mapping = step.kind == Kind::mapping;
  const bool is_tuple = !is_mapping && PyTuple_Check(raw);
  const auto sequence_size = is_tuple ? PyTuple_Size : PyList_Size;
  if ((is_mapping ? PyDict_Size(raw) : sequence_size(raw)) != step.count) return mismatch();
  Py_ssize_t position = 0;
  for (Py_ssize_t i = 0; i < step.count; ++i) {
    PyObject* key = nullptr;
    PyObject* item = nullptr;
    if (!is_mapping) {
      item = is_tuple ? PyTuple_GetItem(raw, i) : PyList_GetItem(raw, i);
    } else if (PyDict_Next(raw, &position, &key, &item) == 0 ||
               !is_same_value(key, PyTuple_GetItem(step.keys.ptr(), i))) {
      return mismatch();
    }
    if (!match(item, next, leaves)) return false;
  }
  return true;
}

bool Guard::match_modes(Leaves& leaves) {
  const std::optional<int> key = draws_ ? std::nullopt : mode_key();
  if (key && key == mode_key_) return true;
  for (size_t i = 0; i < modes_.size(); ++i) {
    if (const nb::object now = modes_[i].first(); !is_same_value(now, modes_[i].second))
      return leaves.differ(Part::mode, i, now);
  }
  mode_key_ = key;
  return true;
}

/// The trace had a stand-in of its own for each tensor and each container that can change.
bool Guard::match_identities(Leaves& leaves) const {
  std::pmr::vector<PyObject*> objects(leaves.inputs.get_allocator());
  objects.reserve(argument_count_ + leaves.containers.size());
  for (size_t i = 0; i < argument_count_; ++i) {
    const nb::handle input = leaves.inputs[i].object;
    if (!is_plain_tensor(input)) continue;
    objects.push_back(input.ptr());
    for (const nb::handle name : absent_attributes_) {
      if (nb::hasattr(input, name)) return leaves.differ(Part::attribute, i, input, name);
    }
  }
  for (const nb::object& container : std::span(leaves.containers).subspan(1)) {
    if (!container.is_none() && !PyTuple_Check(container.ptr())) objects.push_back(container.ptr());
  }
  std::ranges::sort(objects);
  const auto is_known = [&](PyObject* object) { return not_arguments_.contains(object); };
  const bool are_distinct = std::ranges::adjacent_find(objects) == objects.end() &&
                            (not_arguments_.empty() || std::ranges::none_of(objects, is_known));
  return are_distinct || leaves.differ(Part::repeat, 0, {});
}

bool Guard::match_tensors(Leaves& leaves) {
  const bool needs_dense = storage_use_ != aten::StorageUse::none;
  const bool is_first = kinds_.empty();
  kinds_.resize(leaves.inputs.size());
  for (size_t i = 0; i < leaves.inputs.size(); ++i) {
    if (i >= argument_count_ && !heeds_requires_grad_ && !needs_dense) break;
    const nb::handle input = leaves.inputs[i].object;
    if (!is_plain_tensor(input)) continue;
    TensorKind kind{.requires_grad = heeds_requires_grad_ && requires_grad(input)};
    // The runner checks the dtypes and shapes of all inputs, and the rest matters less for weights.
    if (i < argument_count_ || needs_dense) {
      const DLTensor* view = leaves.inputs[i].look();
      if (view == nullptr || !lies_densely(leaves.inputs[i], storage_use_))
        return leaves.differ(Part::tensor, i, input);
      kind.order = stride_order(*view);
      kind.dtype = element_type(*view);
    }
    if (is_first) kinds_[i] = kind;
    if (kind != kinds_[i]) return leaves.differ(Part::tensor, i, input);
  }
  return true;
}

bool Guard::matches(nb::handle args, nb::handle kwargs, Leaves& leaves) {
  leaves.inputs.reserve(input_count_);
  if (!match_arguments(args, kwargs, leaves)) return false;
  argument_count_ = leaves.inputs.size();
  leaves.inputs.resize(input_count_);
  if (!match_modes(leaves) || !reads_.holds(leaves) || !match_identities(leaves)) return false;
  for (const auto& [input, tensor] : held_) leaves.inputs[input].object = nb::borrow(tensor);
  return match_tensors(leaves);
}

}  // namespace supple::python

// What a guard finds in a call: the inputs of the graph, or the first thing that does not match.
#pragma once

#include <memory_resource>
#include <vector>

#include "torch_tensors.h"

namespace supple::python {

/// The first part of a guard's description that a call does not match.
struct Mismatch {
  /// In the order of `Part` in _torch/causes.py, which is the order in which they are tested.
  enum class Part : std::uint8_t {
    none,
    pattern,
    mode,
    instance,
    size,
    entry,
    field,
    probe,
    repeat,
    attribute,
    tensor,
  };

  Part part = Part::none;
  size_t position = 0;  ///< In that part, or for a tensor among the inputs.
  nb::object key;       ///< Of an entry, or an attribute's name.
  nb::object found;     ///< What is there now, if anything is.
};

/// What a call holds, in the order in which it is met.
struct Leaves {
  explicit Leaves(std::pmr::memory_resource* memory) : inputs(memory), containers(memory) {}

  /// Notes the mismatch, and gives false.
  bool differ(Mismatch::Part part, size_t position, nb::handle found, nb::handle key = {}) {
    mismatch = {part, position, nb::borrow(key), nb::borrow(found)};
    return false;
  }

  std::pmr::vector<CallInput> inputs;       ///< Tensors, and numbers that may vary.
  std::pmr::vector<nb::object> containers;  ///< Those among the arguments.
  Mismatch mismatch;
};

}  // namespace supple::python

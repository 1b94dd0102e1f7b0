// Whether all that a trace read from Python's objects is as it was.
#pragma once

#include <vector>

#include "leaves.h"

namespace supple::python {

/// Whether code could tell the two apart only by their addresses. A handle that is not valid stands
/// for something absent.
bool is_same_value(nb::handle given, nb::handle expected);

/// The kinds of read are those of `supple._watch.reads`. Like a `Guard`, it borrows its
/// description.
class ReadGuard {
 public:
  explicit ReadGuard(nb::handle description);

  /// Also finds the weights that may be replaced, and puts them among the inputs.
  bool holds(Leaves& leaves);

 private:
  struct Instance {
    nb::handle owner;
    nb::handle type;
    nb::handle attributes;  ///< Not valid if they were not read.
  };

  struct Entry {
    nb::handle key;
    nb::handle value;
    /// If not negative, any tensor of the class `type` may be there, and it is that input.
    Py_ssize_t input = -1;
    nb::handle type;
  };

  /// Of a dict or a list.
  struct Contents {
    nb::handle container;
    Py_ssize_t size = -1;   ///< If it matters.
    bool is_whole = false;  ///< The entries are all that it holds, in order.
    std::vector<Entry> entries;
  };

  /// Kept apart from the rest of a container's record, as a warm call reads nothing else.
  struct Version {
    const std::uint64_t* now = nullptr;
    std::uint64_t matched = 0;
  };

  struct Field {
    nb::handle owner;
    nb::handle descriptor;
    descrgetfunc get;
    nb::handle value;
  };

  struct Probe {
    nb::handle ask;
    nb::handle value;
  };

  bool instances_hold(Leaves& leaves) const;
  bool contents_hold(size_t position, Leaves& leaves);
  bool answers_hold(Leaves& leaves) const;

  std::vector<Instance> instances_;
  std::vector<Contents> contents_;
  std::vector<Version> versions_;  ///< One for each of `contents_`.
  /// The entries that are inputs, each with the position of its container.
  std::vector<std::pair<size_t, const Entry*>> weights_;
  std::vector<Field> fields_;
  std::vector<Probe> probes_;
};

}  // namespace supple::python

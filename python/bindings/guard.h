// Whether a call is of the kind that was captured, in all but its sizes.
#pragma once

#include <unordered_set>
#include <vector>

#include "fixed_layouts.h"
#include "leaves.h"
#include "parameters.h"
#include "read_guard.h"

namespace supple::python {

/// It borrows every object in its description, which the caller must keep alive. That way Python's
/// collector sees all the references, and frees a model that holds its own compiled form.
/// `Description` in _torch/guards.py says what each part means.
class Guard {
 public:
  explicit Guard(nb::handle description);

  /// Collects the leaves, and says whether all is as it was. The first call that gets as far as the
  /// tensors notes their kinds.
  bool matches(nb::handle args, nb::handle kwargs, Leaves& leaves);

  /// Asks of the tensors what `lies_densely` does.
  void set_storage_use(aten::StorageUse use) { storage_use_ = use; }

 private:
  /// In the order of `Kind` in _torch/structure.py.
  enum class Kind : std::uint8_t {
    leaf,
    constant,
    sequence,
    mapping,
    object,
    same_leaf,
    same_container,
    passed,
  };

  struct Step {
    Kind kind;
    nb::handle value;  ///< A constant, a type, or the position of what was met before.
    nb::handle keys;
    Py_ssize_t count = 0;
    bool has_attributes = false;  ///< The steps of its `__dict__` follow those of its items.
  };

  struct TensorKind {
    std::uint64_t order = 0;
    nb::dlpack::dtype dtype;
    bool requires_grad = false;

    bool operator==(const TensorKind&) const = default;
  };

  bool match_arguments(nb::handle args, nb::handle kwargs, Leaves& leaves) const;
  bool match_by_parameters(nb::handle args, nb::handle kwargs, Leaves& leaves) const;
  bool match(nb::handle object, const Step*& next, Leaves& leaves) const;
  bool match_items(nb::handle object, const Step& step, const Step*& next, Leaves& leaves) const;
  bool match_modes(Leaves& leaves);
  bool match_identities(Leaves& leaves) const;
  bool match_tensors(Leaves& leaves);

  std::vector<Step> pattern_;
  Parameters parameters_;
  std::vector<std::pair<nb::handle, nb::handle>> modes_;
  ReadGuard reads_;
  std::vector<std::pair<size_t, nb::handle>> held_;  ///< Inputs that are always the same tensor.
  std::unordered_set<PyObject*> not_arguments_;
  std::vector<nb::handle> absent_attributes_;
  size_t input_count_;
  size_t argument_count_ = 0;  ///< The inputs that are arguments, which come first.
  std::vector<TensorKind> kinds_;
  aten::StorageUse storage_use_ = aten::StorageUse::none;
  bool heeds_requires_grad_;
  std::optional<int> mode_key_;  ///< When the modes last agreed.
  bool draws_ = false;           ///< A graph with random ops heeds a mode that the key leaves out.
};

}  // namespace supple::python

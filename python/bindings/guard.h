// Whether a call is of the kind that was captured, in all but its sizes.
#pragma once

#include <memory_resource>
#include <vector>

#include "torch_tensors.h"

namespace supple::python {

/// The first part of a guard's description that a call does not match.
struct Mismatch {
  /// In the order of `Part` in _torch/causes.py.
  enum class Part : std::uint8_t { none, pattern, probe, watch_size, watch_entry, tensor };

  Part part = Part::none;
  size_t position = 0;  ///< In that part, or for a tensor among the inputs.
  nb::object key;       ///< Of a watch's entry.
  nb::object found;     ///< What is there now, if anything is.
};

/// What a call holds, in the order in which it is met.
struct Leaves {
  explicit Leaves(std::pmr::memory_resource* memory) : inputs(memory), containers(memory) {}

  std::pmr::vector<CallInput> inputs;       ///< Tensors, and numbers that may vary.
  std::pmr::vector<nb::object> containers;  ///< Those among the arguments.
  Mismatch mismatch;
};

/// It borrows every object in its description, which the caller must keep alive. That way Python's
/// collector sees all the references, and frees a model that holds its own compiled form.
/// `supple._torch.guards` builds the description and says what it means.
class Guard {
 public:
  Guard(const nb::list& pattern, const nb::list& watches, const nb::list& probes,
        const nb::list& held, size_t input_count);

  /// Collects the leaves, and says whether all is as it was. The first call notes the tensors'
  /// kinds.
  bool matches(nb::handle args, nb::handle kwargs, Leaves& leaves);

  /// Asks that the tensors have no gaps, and perhaps that each starts where its storage does.
  void require_dense(bool from_start) {
    needs_dense_ = true;
    needs_no_offset_ = from_start;
  }

 private:
  enum class Kind : std::uint8_t { input, constant, sequence, mapping, object };

  struct Step {
    Kind kind;
    nb::handle value;  ///< A constant, or a type.
    nb::handle keys;
    Py_ssize_t count = 0;
  };

  struct Entry {
    nb::handle key;
    nb::handle value;
    Py_ssize_t input = -1;  ///< If not negative, any tensor may be there, and it is that input.
  };

  struct Watch {
    nb::handle container;
    Py_ssize_t size = -1;
    std::vector<Entry> entries;
    std::uint64_t version = 0;  ///< Of a dict, when it last matched.
  };

  struct TensorKind {
    std::uint64_t order = 0;
    nb::dlpack::dtype dtype;
    bool requires_grad = false;

    bool operator==(const TensorKind&) const = default;
  };

  bool match(nb::handle object, const Step*& next, Leaves& leaves) const;
  bool match(Watch& watch, Leaves& leaves);
  bool match_modes(Leaves& leaves);
  bool match_tensors(Leaves& leaves);

  std::vector<Step> pattern_;
  std::vector<Watch> watches_;
  std::vector<std::pair<nb::handle, nb::handle>> probes_;
  std::vector<std::pair<size_t, nb::handle>> held_;  ///< Inputs that are always the same tensor.
  size_t input_count_;
  size_t argument_count_ = 0;  ///< The inputs that are arguments, which come first.
  std::vector<TensorKind> kinds_;
  bool needs_dense_ = false;
  bool needs_no_offset_ = false;
  bool is_grad_enabled_ = false;
  std::optional<int> mode_key_;  ///< When the probes last agreed.
};

}  // namespace supple::python

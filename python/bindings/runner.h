// One captured ATen graph, called on torch tensors and Python numbers.
#pragma once

#include <memory_resource>

#include "driver/compile.h"
#include "formats/aten/import.h"
#include "weight_watch.h"

namespace supple::python {

/// `hosts` gives, for the name of a node, the Python function that can run it.
aten::Imported import_captured(const std::string& json, const nb::callable& hosts,
                               aten::ImportOptions options);

/// The GPU on which PyTorch had any of its tensors, or else the CPU. Throws if there are several.
Device device_of(const aten::Imported& imported);

/// On the CPU, parameters are compiled in as constants, so that they are folded and packed, and
/// compiled in again when one changes. While they keep changing, they are passed as inputs instead.
class Runner {
 public:
  enum class Outcome : std::uint8_t { done, misfit, overlap };
  using State = std::shared_ptr<const Program::State>;

  /// `threads` is 0 for the default.
  Runner(const std::string& json, const nb::callable& hosts, bool freezes, int threads);

  /// Takes one object for each input, and appends one for each output. Inputs that the graph
  /// changes are written to. It declines, with `overlap`, if one of those shares memory.
  Outcome run(std::span<CallInput> inputs, std::pmr::vector<nb::object>& outputs, Misfit misfit);

  /// What is wrong with inputs that `run` has just declined. It runs nothing.
  [[nodiscard]] std::string why_declined(std::span<CallInput> inputs) const;

  [[nodiscard]] const aten::Imported& imported() const { return imported_; }
  /// The program that served the last call; null if there is none.
  [[nodiscard]] State current() const { return frozen_ ? frozen_ : live_; }
  [[nodiscard]] std::string explain() const;

 private:
  /// Fills in the program's inputs. Returns the first that is not of its kind, or null.
  const Input* read_inputs(std::span<CallInput> inputs, bool is_frozen, std::span<Tensor> tensors,
                           std::span<Number> numbers) const;
  /// Null if a weight does not fit. Sets `is_frozen` if the program lacks the weights' inputs.
  State choose_program(std::span<CallInput> inputs, bool& is_frozen);
  State compile_with(std::span<const std::optional<Tensor>> constants);
  [[nodiscard]] bool has_overlap(std::span<CallInput> inputs) const;

  aten::Imported imported_;
  Settings settings_;
  std::vector<size_t> changed_inputs_;
  bool may_freeze_;
  WeightWatch weights_;
  std::string cause_;  ///< Of their last change, for the log.
  bool is_light_;  ///< Whether a call on small inputs is over before the GIL could change hands.
  /// Keeps the weights' memory, so that no other tensor can come to have the same fingerprint.
  std::vector<std::optional<Tensor>> frozen_weights_;
  std::int64_t calls_unchanged_ = 0;
  std::int64_t changes_ = 0;
  int short_lives_ = 0;
  State frozen_;
  State live_;
};

}  // namespace supple::python

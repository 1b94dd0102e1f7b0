// One captured ATen graph, called on torch tensors and Python numbers.
#pragma once

#include <memory_resource>

#include "driver/compile.h"
#include "formats/aten/import.h"
#include "torch_internals.h"
#include "torch_tensors.h"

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

  Runner(const std::string& json, const nb::callable& hosts, bool freezes);

  /// Takes one object for each input, and appends one for each output. Inputs that the graph
  /// changes are written to. It declines, with `overlap`, if one of those shares memory.
  Outcome run(std::span<CallInput> inputs, std::pmr::vector<nb::object>& outputs, Misfit misfit);

  [[nodiscard]] const aten::Imported& imported() const { return imported_; }
  [[nodiscard]] std::string explain() const;

  /// Has every runner treat its parameters as changed.
  static void refresh_all();

 private:
  using State = std::shared_ptr<const Program::State>;

  void choose_weights(std::span<CallInput> inputs);
  /// Notes the weights' identities and versions, and says whether they are as last noted.
  bool weights_are_unchanged(std::span<CallInput> inputs);
  /// The same for their contents, as batch norm writes them without counting a version.
  bool statistics_are_unchanged(std::span<CallInput> inputs);
  bool snapshots_agree(std::span<CallInput> inputs) const;
  /// Null if a weight does not fit. Sets `is_frozen` if the program lacks the weights' inputs.
  State choose_program(std::span<CallInput> inputs, bool& is_frozen);
  State compile_with(std::span<const std::optional<Tensor>> constants);
  [[nodiscard]] bool has_overlap(std::span<CallInput> inputs) const;

  aten::Imported imported_;
  Settings settings_;
  std::vector<size_t> changed_inputs_;
  bool may_freeze_;
  std::vector<size_t> weights_;
  std::vector<bool> is_weight_;
  /// The weights that are running statistics, each with its bytes as last noted.
  std::vector<std::pair<size_t, std::string>> statistics_;
  std::vector<std::int64_t> fingerprint_;
  /// One for each weight, from when the fingerprint was taken; or none.
  std::vector<TensorSnapshot> snapshots_;
  std::int64_t refreshes_ = 0;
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

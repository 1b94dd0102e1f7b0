// Noticing that a weight which was compiled in as a constant has changed.
#pragma once

#include "formats/aten/import.h"
#include "torch_internals.h"
#include "torch_tensors.h"

namespace supple::python {

class WeightWatch {
 public:
  /// Watches nothing.
  WeightWatch() = default;
  /// Watches the parameters and running statistics among a call's inputs, but for the `written`.
  WeightWatch(const aten::Imported& imported, std::span<const size_t> written,
              std::span<CallInput> inputs);

  /// Among the graph's inputs.
  [[nodiscard]] const std::vector<size_t>& positions() const { return weights_; }
  [[nodiscard]] bool contains(size_t input) const { return is_weight_[input]; }

  /// Notes how the weights are, and says whether that is as last noted.
  bool are_unchanged(std::span<CallInput> inputs);
  /// The first that was then found to differ; none if `refresh_all` was the only cause.
  [[nodiscard]] std::optional<size_t> changed() const { return changed_; }

  /// Has every watch treat its weights as changed.
  static void refresh_all();

 private:
  /// By their identities and versions.
  bool weights_are_unchanged(std::span<CallInput> inputs);
  /// By their contents, as batch norm writes them without counting a version.
  bool statistics_are_unchanged(std::span<CallInput> inputs);
  bool snapshots_agree(std::span<CallInput> inputs) const;

  std::vector<size_t> weights_;
  std::vector<bool> is_weight_;
  /// The weights that are running statistics, each with its bytes as last noted.
  std::vector<std::pair<size_t, std::string>> statistics_;
  std::vector<std::int64_t> fingerprint_;
  /// One for each weight, from when the fingerprint was taken; or none.
  std::vector<TensorSnapshot> snapshots_;
  std::int64_t refreshes_ = 0;
  std::optional<size_t> changed_;
};

}  // namespace supple::python

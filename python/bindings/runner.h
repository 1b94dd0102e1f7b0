// One captured ATen graph, called on torch tensors and Python numbers.
#pragma once

#include <memory_resource>

#include "driver/compile.h"
#include "formats/aten/import.h"
#include "runtime/recycler.h"
#include "weight_watch.h"

namespace supple::python {

/// `hosts` gives, for the name of a node, the Python function that can run it.
aten::Imported import_captured(const std::string& json, const nb::callable& hosts,
                               aten::ImportOptions options);

/// The GPU on which PyTorch had any of its tensors, or else the CPU. Throws if there are several.
Device device_of(const aten::Imported& imported);

/// Frees the memory that is kept from one training step to the next.
void release_training_memory();

/// On the CPU, parameters and `Imported::weights` are compiled in as constants, so that they are
/// folded and packed, and compiled in again when one changes. Those that cannot be watched are
/// passed as inputs instead, and so are all of them while they keep changing.
class Runner {
 public:
  enum class Outcome : std::uint8_t { done, misfit, overlap };
  /// Which weights become constants. In the order of `Freezing` in _torch/fx.py.
  enum class Freezing : std::uint8_t { none, all, untrained };
  using State = std::shared_ptr<const Program::State>;

  /// With 0 `threads` and no `SUPPLE_NUM_THREADS`, a call uses no more than PyTorch would.
  Runner(const std::string& json, const nb::callable& hosts, int freezing, int threads,
         const std::string& precision, bool unread_padding);

  /// Takes one object for each input, and appends one for each output. Inputs that the graph
  /// changes are written to. It declines, with `overlap`, if one of those shares memory.
  Outcome run(std::span<CallInput> inputs, std::pmr::vector<nb::object>& outputs, Misfit misfit);

  /// These inputs are dropped by the containers that hold them once a call is done, so a result may
  /// take their memory.
  void set_replaced_inputs(std::vector<size_t> positions) {
    replaced_inputs_ = std::move(positions);
  }

  /// What is wrong with inputs that `run` has just declined. It runs nothing.
  [[nodiscard]] std::string why_declined(std::span<CallInput> inputs) const;

  [[nodiscard]] const aten::Imported& imported() const { return imported_; }
  /// The program that served the last call; null if there is none.
  [[nodiscard]] State current() const { return frozen_ ? frozen_->program : live_; }
  [[nodiscard]] std::string explain() const;

 private:
  /// A program, and the watch on the weights that it holds in place of inputs.
  struct Frozen {
    WeightWatch watch;
    State program;
  };

  /// Fills in the inputs of `frozen`'s program, or if that is null of the live one. Returns the
  /// first that is not of its kind, or null.
  const Input* read_inputs(std::span<CallInput> inputs, const Frozen* frozen,
                           std::span<Tensor> tensors, std::span<Number> numbers) const;
  /// Null if a weight does not fit. Sets `frozen` unless the program is the live one.
  State choose_program(std::span<CallInput> inputs, std::shared_ptr<Frozen>& frozen);
  void find_weights(std::span<CallInput> inputs);
  void thaw(const WeightWatch::Change& change);
  /// Whether the weights are worth packing, by how long they have lasted.
  bool have_settled(std::span<CallInput> inputs);
  /// Null if a weight does not fit.
  std::shared_ptr<Frozen> freeze(std::span<CallInput> inputs);
  State compile_with(std::span<const std::optional<Tensor>> constants);
  [[nodiscard]] bool has_overlap(std::span<CallInput> inputs) const;

  aten::Imported imported_;
  Settings settings_;
  std::vector<size_t> changed_inputs_;
  std::vector<size_t> replaced_inputs_;  ///< In order.
  Freezing freezing_;                    ///< It becomes `none` once the first call has found them.
  /// If so, its calls take turns with PyTorch's own ops, and share their threads.
  bool trains_;
  std::shared_ptr<Recycler> recycler_;  ///< All that train share one. Null for the others.
  bool follows_torch_threads_;
  bool is_light_;  ///< Whether a call on small inputs is over before the GIL could change hands.
  std::vector<size_t> weights_;  ///< Among the inputs.
  std::string cause_;            ///< Of their last change, for the log.
  std::int64_t calls_unchanged_ = 0;
  int short_lives_ = 0;
  /// Of all the weights, taken now and then while they are inputs; and for how many calls it has
  /// held.
  std::string sample_;
  std::int64_t sample_age_ = 0;
  std::shared_ptr<Frozen> frozen_;
  State live_;
};

}  // namespace supple::python

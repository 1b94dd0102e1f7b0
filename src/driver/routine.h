// Any graph, compiled: blocks of kernels, with its effects and control flow between them.
#pragma once

#include <functional>

#include "driver/block.h"

namespace supple {

/// Sizes that depend on data are ordinary inputs to the blocks that come after them. Any number of
/// threads may call `run` at once.
class Routine {
 public:
  /// A block, an effect or a region, between numbered tensors.
  struct Stage {
    std::vector<size_t> inputs;
    std::vector<size_t> outputs;
    std::function<void(std::span<const Tensor>, std::span<Tensor>)> run;
    std::vector<size_t> last_reads;  ///< The tensors to free once it has run.
  };

  /// What `explain` lists, in order.
  struct Part {
    const Block* block = nullptr;
    std::string text;  ///< Of anything else.
  };

  /// Takes a graph from `Pipeline::prepare_weights`.
  Routine(const Graph& graph, const Settings& settings, Pipeline& pipeline);

  /// Returns false if it declined, which it does before any effect.
  bool run(std::span<const Tensor> inputs, std::span<Tensor> outputs, Misfit misfit) const;

  [[nodiscard]] const std::vector<Part>& parts() const { return parts_; }

 private:
  friend class StageBuilder;

  /// The first takes the routine's inputs. With no stages, it is all there is.
  std::vector<std::unique_ptr<Block>> blocks_;
  std::vector<Stage> stages_;
  std::vector<size_t> outputs_;
  size_t tensor_count_ = 0;
  std::vector<Part> parts_;
};

}  // namespace supple

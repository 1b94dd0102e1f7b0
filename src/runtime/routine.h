// Any graph, compiled: blocks of kernels, with its effects and control flow between them.
#pragma once

#include <atomic>
#include <functional>
#include <variant>

#include "runtime/executor.h"

namespace supple {

/// A graph with no effects and no control flow, compiled.
class Runnable {
 public:
  virtual ~Runnable() = default;
  /// Returns false if it declined.
  virtual bool run(std::span<const Tensor> inputs, std::span<Tensor> outputs,
                   Misfit misfit) const = 0;
  /// The plan that `run` would give these inputs to as they are. Null if there is none.
  [[nodiscard]] virtual const Executor* plan_for(std::span<const Tensor> inputs) const = 0;
  /// The plans to save. The first that takes a call serves it, and the last takes any valid one.
  [[nodiscard]] virtual std::vector<const Executor*> plans() const = 0;
};

struct Routine;

/// What a stage does with its operands.
namespace action {

struct RunBlock {
  size_t block = 0;
};

struct GiveConstant {
  Tensor value;
};

/// Gives the size of an axis.
struct Measure {
  size_t axis = 0;
};

/// Gives an integer back, in host memory, unless it is negative. It may have a second operand, a
/// vector whose length the integer never exceeds; no output's shape then depends on it.
struct ReadSize {
  std::string place;
};

/// With an operand, it gives the next seed of the sequence that starts from that.
struct DrawSeed {
  std::shared_ptr<std::atomic<int64_t>> draws = std::make_shared<std::atomic<int64_t>>();
};

/// This and a loop take the values of some symbols before the node's operands, as their regions do.
struct Branch {
  size_t symbol_count = 0;
  std::vector<std::shared_ptr<Routine>> regions;
};

struct Loop {
  size_t symbol_count = 0;
  size_t joined_count = 0;
  std::shared_ptr<Routine> body;
};

struct CallHost {
  std::function<void(std::span<const Tensor>, std::span<Tensor>)> run;
};

}  // namespace action

/// An action between numbered tensors.
struct Stage {
  using Action =
      std::variant<action::RunBlock, action::GiveConstant, action::Measure, action::ReadSize,
                   action::DrawSeed, action::Branch, action::Loop, action::CallHost>;

  std::vector<size_t> inputs;
  std::vector<size_t> outputs;
  Action action;
  std::vector<size_t> last_reads;  ///< The tensors to free once it has run.
};

/// Sizes that depend on data are ordinary inputs to the blocks that come after them.
struct Routine {
  /// Returns false if it declined, which it does before any effect. Any number of threads may call
  /// it at once.
  bool run(std::span<const Tensor> inputs, std::span<Tensor> results, Misfit misfit) const;
  /// Throws what a call would if the inputs do not fit, and runs nothing.
  void check_fit(std::span<const Tensor> inputs) const;

  /// The first takes the routine's inputs, and is the first stage. With no stages, it is all there
  /// is.
  std::vector<std::unique_ptr<Runnable>> blocks;
  std::vector<Stage> stages;
  std::vector<size_t> outputs;
  size_t tensor_count = 0;
};

}  // namespace supple

// What Supple did in one call of a model, to be done again for timing, without the call's effects.
#pragma once

#include "base/function_ref.h"
#include "driver/compile.h"
#include "torch_tensors.h"

namespace supple::python {

/// Graphs are pure, so running them again on copies of their inputs changes nothing. What they get
/// from outside, seeds and the results of PyTorch's ops, is noted and given to them again. It needs
/// the GIL, and concerns only the thread that made it.
class Replay {
 public:
  struct Run {
    std::shared_ptr<const Program::State> program;
    std::vector<Tensor> inputs;
    int thread_limit = 0;
  };

  /// Makes the call.
  explicit Replay(const nb::callable& call);

  [[nodiscard]] const std::vector<Run>& runs() const { return runs_; }
  /// Runs each captured graph that the call ran.
  void run_graphs();
  /// Makes a call whose only effects are through `from_outside`.
  void repeat(FunctionRef<void()> call);

  /// Whether this thread is in the first call, and so must `note` each run.
  static bool is_noting();
  static void note(Run run);
  /// What `ask` gives, or on a replay what it gave in the call.
  static nb::object from_outside(FunctionRef<nb::object()> ask);

 private:
  std::vector<Run> runs_;
  std::vector<nb::object> answers_;
  std::optional<size_t> next_answer_;  ///< None until the call is over.
};

}  // namespace supple::python

// A graph with no effects and no control flow, compiled: one plan for any call, and simpler ones
// for the facts that calls turn out to have.
#pragma once

#include <array>
#include <atomic>
#include <mutex>
#include <optional>

#include "driver/concretize.h"
#include "driver/settings.h"
#include "plan/planner.h"
#include "runtime/routine.h"

namespace supple {

/// One plan with its code, and what `explain` says of it.
struct CompiledPlan {
  std::string facts;
  Graph graph;  ///< Owns the nodes and expressions in what follows.
  std::vector<Kernel> kernels;
  std::vector<StepNote> notes;
  std::vector<Lifetime> lifetimes;
  /// Null if the general plan serves these facts.
  std::unique_ptr<Executor> executor;
};

/// Any number of threads may call `run` at once.
class Block : public Runnable {
 public:
  /// Takes a graph from `Pipeline::prepare`, and compiles the plan that most calls take.
  Block(const Graph& graph, Settings settings, Pipeline& pipeline);

  bool run(std::span<const Tensor> inputs, std::span<Tensor> outputs, Misfit misfit) const override;
  [[nodiscard]] const Executor* plan_for(std::span<const Tensor> inputs) const override;
  [[nodiscard]] std::vector<const Executor*> plans() const override;

  /// Compiles it if nothing has needed it yet. The caller must not hold `mutex`.
  [[nodiscard]] const CompiledPlan& general() const;
  /// What each call is checked for.
  [[nodiscard]] const std::vector<PlanCheck>& checks() const { return binder().plan().checks; }
  /// The plan that serves a call of which no fact holds.
  [[nodiscard]] const CompiledPlan& usual() const;
  /// The plans that have been made so far.
  [[nodiscard]] std::vector<const CompiledPlan*> variants() const;
  /// Held while any expression of the plans is built or walked outside a call.
  [[nodiscard]] std::mutex& mutex() const { return mutex_; }

 private:
  /// Past this many, the general plan serves.
  static constexpr size_t max_variants = 32;

  /// Checks a call, and works out the sizes that its facts follow from.
  [[nodiscard]] const Executor& binder() const {
    return signature_ ? *signature_ : *general_.executor;
  }
  /// Null if the general plan serves.
  [[nodiscard]] const Executor* variant_for(std::string_view facts) const;
  void log_general() const;
  void finish(CompiledPlan& variant, PlanDraft draft) const;
  [[nodiscard]] const CompiledPlan* find(std::string_view facts) const;
  /// Null past the cap.
  const CompiledPlan* concretize(std::string_view facts) const;
  [[nodiscard]] std::unique_ptr<CompiledPlan> make_variant(std::string_view facts) const;

  Settings settings_;
  Graph graph_;
  mutable CompiledPlan general_;
  mutable std::atomic<bool> has_general_ = false;
  /// A plan with no steps. It is set if the general plan is left until something needs it.
  std::unique_ptr<Executor> signature_;
  std::optional<Concretizer> concretizer_;
  mutable std::mutex mutex_;
  mutable std::array<std::unique_ptr<CompiledPlan>, max_variants> variants_;
  mutable std::atomic<size_t> variant_count_ = 0;
};

}  // namespace supple

// A plan with its code, ready to be called.
#pragma once

#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "runtime/executable_code.h"
#include "runtime/plan.h"

namespace supple {

/// Any number of threads may call `run` at once. Each borrows a workspace that grows to the largest
/// call it has served, so a warm call allocates only its outputs.
class Executor {
 public:
  Executor(Plan plan, ExecutableCode code, int threads);
  ~Executor();

  void run(std::span<const Tensor> inputs, std::span<Tensor> outputs) const;

  [[nodiscard]] const Plan& plan() const { return plan_; }
  [[nodiscard]] const ExecutableCode& code() const { return code_; }
  [[nodiscard]] int threads() const { return threads_; }

 private:
  struct Workspace;
  void run_in(Workspace& workspace, std::span<const Tensor> inputs,
              std::span<Tensor> outputs) const;

  Plan plan_;
  ExecutableCode code_;
  int threads_;
  mutable std::mutex mutex_;
  mutable std::unique_ptr<Workspace> idle_;  ///< The head of a list.
};

}  // namespace supple

// A plan with its code, ready to be called.
#pragma once

#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "runtime/executable_code.h"
#include "runtime/machine.h"
#include "runtime/steps.h"

namespace supple {
namespace cuda {
class PlanRunner;
}

/// What to do with inputs that do not fit a program: of another dtype, rank or size.
enum class Misfit : std::uint8_t { raise, decline };

/// Any number of threads may call `run` at once. A warm call allocates only its outputs.
class Executor {
  struct Tables;

 public:
  /// One call, for those who need its sizes before they decide to run it. It may be bound and run
  /// again, and keeps its workspace until it ends.
  class Run {
   public:
    explicit Run(const Executor& executor);
    Run(const Run&) = delete;
    Run& operator=(const Run&) = delete;
    ~Run();

    /// Returns false if it declined.
    bool bind(std::span<const Tensor> inputs, Misfit misfit);
    [[nodiscard]] std::span<const int64_t> values() const;
    /// Room that is kept from call to call.
    std::vector<Tensor>& spare_tensors();
    /// Takes the inputs that were bound.
    void run(std::span<const Tensor> inputs, std::span<Tensor> outputs);

    [[nodiscard]] Dims output_shape(size_t position) const;
    /// What the call needs beyond its inputs, its outputs and the weights.
    int64_t workspace_bytes(std::span<const Tensor> inputs);
    /// `run` on a CPU, into outputs of the right types that are dense, or that `extend` gave.
    void run_into(std::span<const Tensor> inputs, std::span<const Tensor> outputs);

   private:
    /// In bytes. The threads' scratch comes first, then the arena, then copies of strided inputs.
    struct Layout {
      ScratchBytes scratch;
      int64_t arena_start = 0;
      int64_t staging_start = 0;
      int64_t end = 0;
    };

    Layout lay_out(std::span<const Tensor> inputs);
    /// Gives each growing output its first rows, and the steps its strides.
    void start_growths(std::span<const Tensor> inputs, std::span<const Tensor> outputs);

    const Executor& executor_;
    std::unique_ptr<Tables> tables_;
  };

  /// Takes an image for each of the plan's kernels. Nothing touches a GPU before the first call.
  Executor(Plan plan, std::vector<std::string> images, const Machine& machine);
  ~Executor();

  /// Returns false if it declined.
  bool run(std::span<const Tensor> inputs, std::span<Tensor> outputs,
           Misfit misfit = Misfit::raise) const;

  [[nodiscard]] const Plan& plan() const { return plan_; }
  [[nodiscard]] const std::vector<std::string>& images() const { return images_; }
  [[nodiscard]] int threads() const { return threads_; }
  [[nodiscard]] const Cpu& cpu() const { return cpu_; }
  [[nodiscard]] const ExecutableCode& code() const { return code_; }

 private:
  Plan plan_;
  std::vector<std::string> images_;
  ExecutableCode code_;                    ///< For a CPU.
  std::unique_ptr<cuda::PlanRunner> gpu_;  ///< For a GPU.
  int threads_;
  Cpu cpu_;
  mutable std::mutex mutex_;
  mutable std::unique_ptr<Tables> idle_;  ///< The head of a list.
};

}  // namespace supple

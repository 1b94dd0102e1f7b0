// Serving the calls that an ONNX model allows and its first import does not take: each kind gets an
// import and a program of its own, when it first comes. `formats/onnx/call_forms.h` has the kinds.
#pragma once

#include <atomic>
#include <mutex>

#include "driver/settings.h"
#include "formats/onnx/call_forms.h"
#include "supple/program.h"

namespace supple {

/// Any number of threads may call `run` at once.
class Readings {
 public:
  Readings(std::shared_ptr<const onnx::Rereadable> model, Settings settings);

  /// As `Program::run`. `first` is the program of the first import.
  void run(const Program::State& first, std::span<const Tensor> inputs,
           std::span<Tensor> outputs) const;

 private:
  struct Variant {
    std::optional<onnx::CallForm> form;
    std::vector<onnx::Guess> guesses;
    std::shared_ptr<const Program::State> program;  ///< Null for the first.
  };
  using Shared = std::shared_ptr<const Variant>;

  /// Past this many, the one that was used longest ago is dropped.
  static constexpr size_t max_variants = 32;

  /// The one that served last, of those that have the form, start with the answers and are untried.
  [[nodiscard]] Shared find(const onnx::CallForm& form, const std::vector<bool>& answers,
                            std::span<const Shared> tried) const;
  /// What to try now that the last of `tried` has thrown `error`. Null if the error stands.
  [[nodiscard]] Shared after(const Error& error, std::span<const Shared> tried,
                             std::span<const Tensor> inputs,
                             const std::vector<TensorInfo>& infos) const;
  void put_first(const Shared& variant) const;

  std::shared_ptr<const onnx::Rereadable> model_;
  Settings settings_;
  Shared first_;
  mutable std::mutex compiling_;
  mutable std::mutex listing_;
  mutable std::vector<Shared> variants_;
  mutable std::atomic<bool> has_others_ = false;
};

/// `compile`, for what `read_model` gave. The program keeps `metadata`, and serves all that the
/// file allows.
std::shared_ptr<Program::State> compile_file(Graph graph, onnx::Source metadata, Settings settings,
                                             std::string source);

/// Throws if the program has no graph of its own, since its file leaves out a rank.
void expect_plans(const Program::State& program);

}  // namespace supple

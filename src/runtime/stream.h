// A run of calls in which some outputs of each are inputs of the next, such as a decoder's cache.
#pragma once

#include <optional>
#include <vector>

#include "base/function_ref.h"
#include "supple/tensor.h"
#include "supple/tensor_info.h"

namespace supple {

/// It takes one call at a time. A copy goes its own way from the same state.
class Stream {
 public:
  using RunProgram = FunctionRef<void(std::span<const Tensor>, std::span<Tensor>)>;
  /// An output's name, and that of the input which it becomes.
  using Link = std::pair<std::string, std::string>;

  Stream(std::vector<TensorInfo> inputs, std::vector<TensorInfo> outputs,
         std::span<const Link> links);

  /// The positions of the program's inputs and outputs that are not carried.
  [[nodiscard]] const std::vector<size_t>& free_inputs() const { return free_inputs_; }
  [[nodiscard]] const std::vector<size_t>& free_outputs() const { return free_outputs_; }

  /// `given` has a place for each input of the program. A tensor in that of a carried one is used
  /// instead of the state. It gives the free outputs. If it throws, the state is as it was.
  std::vector<Tensor> step(std::span<const std::optional<Tensor>> given, RunProgram run);
  void reset();
  /// What the next call will get, by input. It may have gaps, and is absent before the first call.
  [[nodiscard]] const std::vector<std::optional<Tensor>>& state() const { return state_; }

 private:
  [[nodiscard]] Tensor first_state(size_t input,
                                   std::span<const std::optional<Tensor>> given) const;

  std::vector<TensorInfo> inputs_;
  std::vector<TensorInfo> outputs_;
  std::vector<std::optional<size_t>> sources_;  ///< By input: the output that it comes from.
  std::vector<size_t> free_inputs_;
  std::vector<size_t> free_outputs_;
  std::vector<std::optional<Tensor>> state_;
};

}  // namespace supple

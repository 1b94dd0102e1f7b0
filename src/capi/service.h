// A saved program as the C API serves it: measured before a call, and run into given memory.
#pragma once

#include <filesystem>

#include "runtime/callable.h"
#include "supple/runtime.h"

namespace supple {

class Service {
 public:
  Service(const std::filesystem::path& path, const Options& options);

  [[nodiscard]] const Callable& program() const { return program_; }

  /// Describes the outputs, and returns the bytes of the workspace.
  [[nodiscard]] int64_t measure(std::span<const supple_input> inputs,
                                std::span<supple_output> outputs) const;
  /// The outputs must own nothing.
  void run(std::span<const supple_input> inputs, std::span<supple_output> outputs) const;

 private:
  void view(std::span<const supple_input> inputs, std::span<Tensor> tensors) const;
  /// Binds the first plan that takes the inputs.
  void bind(std::span<const Tensor> inputs, std::optional<Executor::Run>& call) const;
  /// The caller's buffer for an output, as a tensor.
  [[nodiscard]] Tensor room_in(std::span<const supple_output> outputs, size_t position,
                               const Dims& shape, std::span<const Tensor> inputs) const;

  Callable program_;
  /// Empty unless the program is one block, so that a call's sizes follow from its inputs'.
  std::vector<const Executor*> plans_;
};

}  // namespace supple

// A saved program as the C API serves it: measured before a call, and run into given memory.
#pragma once

#include <filesystem>

#include "runtime/callable.h"
#include "runtime/stream.h"
#include "supple/runtime.h"

namespace supple {

class Service {
 public:
  Service(const std::filesystem::path& path, const Options& options);

  [[nodiscard]] const Callable& program() const { return program_; }

  /// Describes the outputs, and returns the bytes of the workspace.
  [[nodiscard]] int64_t measure(std::span<const supple_input> inputs,
                                std::span<supple_output> outputs) const;
  /// The outputs must own nothing, here and in the next.
  void run(std::span<const supple_input> inputs, std::span<supple_output> outputs) const;
  void step(Stream& stream, std::span<const supple_input> inputs,
            std::span<supple_output> outputs) const;

 private:
  void view(std::span<const supple_input> inputs, std::span<Tensor> tensors) const;

  Callable program_;
  /// Empty unless the program is one block, so that a call's sizes follow from its inputs'.
  std::vector<const Executor*> plans_;
};

}  // namespace supple

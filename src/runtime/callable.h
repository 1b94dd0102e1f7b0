// What a caller needs of a program, whether it was compiled here or read from a file.
#pragma once

#include "base/labels.h"
#include "runtime/routine.h"

namespace supple {

/// Tokenizers give i32 ids where models take i64.
constexpr bool stands_for_wider(DType given, DType wanted) {
  return given == DType::i32 && wanted == DType::i64;
}

/// Where that name is among a program's inputs or outputs. Throws if it is none of theirs, calling
/// each a `kind`.
size_t position_named(std::span<const TensorInfo> tensors, std::string_view name,
                      std::string_view kind);

struct Callable {
  explicit Callable(Machine on) : machine(std::move(on)) {}

  /// Replaces each i32 tensor in host memory that stands for an i64 input with a wider copy.
  void widen_ids(std::span<Tensor> given) const;
  /// Says which of its inputs and outputs are strings or maps. `labels` may be null.
  void label(const std::shared_ptr<const Labels>& labels) {
    apply_labels(labels, inputs);
    apply_labels(labels, outputs);
  }
  /// As `Program::run`.
  void run(std::span<const Tensor> given, std::span<Tensor> results) const;
  /// Throws unless that is how many outputs there are.
  void check_output_count(size_t count) const;

  std::vector<TensorInfo> inputs;
  std::vector<TensorInfo> outputs;
  Machine machine;
  std::shared_ptr<Routine> routine;
};

}  // namespace supple

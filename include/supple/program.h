// A model compiled once, to run on any shape.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "supple/options.h"
#include "supple/tensor.h"
#include "supple/tensor_info.h"

namespace supple {

struct SaveOptions {
  /// For an `.onnx` file: 17 or later.
  int opset = 20;
  /// For a `.supple` file: such as "x86-64-v3" or "sm_90". By default, the program's own.
  std::vector<std::string> targets;
};

/// Copies share one compiled model. Any number of threads may call it at once.
class Program {
 public:
  struct State;
  explicit Program(std::shared_ptr<const State> state) : state_(std::move(state)) {}

  [[nodiscard]] const std::vector<TensorInfo>& inputs() const;
  [[nodiscard]] const std::vector<TensorInfo>& outputs() const;
  [[nodiscard]] Device device() const;
  /// The position of the input with this name. Throws if there is none.
  [[nodiscard]] std::size_t input_position(std::string_view name) const;
  /// The key-value metadata of an ONNX model.
  [[nodiscard]] std::map<std::string, std::string> metadata() const;

  /// An ONNX model's inputs that have an initializer. They are weights, unless `with_inputs` names
  /// them. A saved program has none.
  [[nodiscard]] std::vector<std::string> optional_inputs() const;
  /// A program that also takes these optional inputs, after the others. It is compiled once.
  [[nodiscard]] Program with_inputs(const std::vector<std::string>& names) const;
  /// Compiles a program that computes only these outputs. It shares this one's weights.
  [[nodiscard]] Program with_outputs(const std::vector<std::string>& names) const;

  /// Runs the model on one tensor for each input, of any strides; an i32 one in host memory may
  /// stand for i64. The outputs are fresh and row-major. They are on the program's GPU if an input
  /// is, and otherwise in host memory.
  [[nodiscard]] std::vector<Tensor> operator()(const std::vector<Tensor>& inputs) const;
  /// The same, assigning to one slot for each output, so that nothing else is allocated.
  void run(std::span<const Tensor> inputs, std::span<Tensor> outputs) const;

  /// Frees the working memory that is kept between calls, which all programs share, but for that
  /// of calls in progress.
  void release_memory() const;

  /// The kernels, what each fused, and memory as a formula.
  [[nodiscard]] std::string explain() const;
  /// Writes the simplified graph and its weights as an `.onnx`, `.mlir` or `.sir` file, or with
  /// its code as a `.supple` file. If it throws, it has written nothing.
  void save(const std::filesystem::path& path) const;
  void save(const std::filesystem::path& path, const SaveOptions& options) const;
  /// The contents of a `.supple` file, for `deserialize` in another process.
  [[nodiscard]] std::string serialize() const;
  /// Those that it was given, but for the precision, which is now part of its graph.
  [[nodiscard]] Options options() const;

  /// For Supple's own tools: the type is not part of the interface.
  [[nodiscard]] const std::shared_ptr<const State>& state() const { return state_; }

 private:
  std::shared_ptr<const State> state_;
};

/// Reads and compiles an `.onnx`, `.pt2` or `.sir` file. The program does not depend on the file
/// afterwards. So may a `.supple` file, which needs no compiling. A file of any other name must
/// hold ONNX or a `.pt2` archive.
Program load(const std::filesystem::path& path, const Options& options = {});

/// The same for the contents of an `.onnx` or `.pt2` file, which are copied. An ONNX model may
/// have external data only if `folder` says where.
Program load_bytes(std::string_view bytes, const Options& options = {},
                   const std::filesystem::path& folder = {});

/// The program in the contents of a `.supple` file, which are copied and must be trusted. It is
/// compiled again only if they have no code for this machine.
Program deserialize(std::string_view bytes, const Options& options = {});

}  // namespace supple

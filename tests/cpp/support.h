// What the C++ tests share.
#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <random>
#include <string>
#include <vector>

#include "base/number.h"
#include "base/temporary_folder.h"
#include "ir/graph.h"
#include "runtime/executor.h"
#include "supple/supple.h"

namespace supple::test {

using Tensors = std::vector<Tensor>;
using Sizes = std::map<std::string, int64_t>;

/// Seeded, and the same with every standard library.
class Random {
 public:
  explicit Random(std::uint64_t seed) : engine_(seed) {}
  /// Both ends are included.
  int64_t between(int64_t low, int64_t high) {
    return low + static_cast<int64_t>(engine_() % (high - low + 1));
  }
  bool one_in(int64_t count) { return between(1, count) == 1; }

  template <class Item>
  Item pick(const std::vector<Item>& items) {
    return items[between(0, std::ssize(items) - 1)];
  }

 private:
  std::mt19937_64 engine_;
};

/// Sets an environment variable for its own lifetime.
class ScopedVariable {
 public:
  ScopedVariable(std::string name, const std::string& value);
  ScopedVariable(const ScopedVariable&) = delete;
  ScopedVariable& operator=(const ScopedVariable&) = delete;
  ~ScopedVariable();

 private:
  std::string name_;
  std::optional<std::string> before_;
};

std::vector<Isa> host_isas();
/// "avx2", and each of these values of `SUPPLE_ISA` that gives this CPU other features.
std::vector<std::string> host_caps(std::initializer_list<const char*> names);
/// `usual`, or `SUPPLE_TEST_SEEDS` for a longer run of the property tests.
int seed_count(int usual);

Tensor tensor(DType dtype, const Dims& shape, const std::vector<double>& values);
std::vector<double> values_of(const Tensor& tensor);
/// Small values. With `extremes`, a few are NaN, infinite, -0 or the ends of an integer's range.
Tensor random_tensor(Random& random, DType dtype, const Dims& shape, bool extremes = false);
/// The tensor on `device`, with the strides that it has here. None is negative.
Tensor strided_copy(const Tensor& tensor, Device device);
int64_t evaluate(Expr size, const Sizes& sizes);
/// One for each input. A size that `sizes` does not name is 3.
Tensors random_inputs(Random& random, const Graph& graph, const Sizes& sizes = {},
                      bool extremes = false);

/// Describes the first difference, or is empty. Floats may differ by `tolerance` times one more
/// than the largest finite magnitude expected. With no tolerance, zeros must agree in sign.
std::string difference(const Tensor& actual, const Tensor& expected, double tolerance);

/// The interpreter's answer, for a graph that may hold composites.
Tensors expected_outputs(const Graph& graph, const Tensors& inputs);
/// The plan that serves any call of a program with one block.
const Executor& general_executor(const Program::State& state);
Program compile_text(std::string_view text, const Options& options = {});
/// The message of the `Error` that `work` throws, or "no error".
std::string error_of(FunctionRef<void()> work);

}  // namespace supple::test

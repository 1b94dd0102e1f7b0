#include "support.h"

#include <algorithm>
#include <cmath>
#include <cstdlib>

#include "driver/compile.h"
#include "ir/arithmetic.h"
#include "ir/interpreter.h"
#include "ir/parse.h"
#include "passes/lower/expand_composites.h"

namespace supple::test {

ScopedVariable::ScopedVariable(std::string name, const std::string& value)
    : name_(std::move(name)) {
  if (const char* before = std::getenv(name_.c_str())) before_ = before;
  setenv(name_.c_str(), value.c_str(), 1);
}

ScopedVariable::~ScopedVariable() {
  before_ ? setenv(name_.c_str(), before_->c_str(), 1) : unsetenv(name_.c_str());
}

std::vector<Isa> host_isas() {
  return best_isa() == Isa::avx512 ? std::vector{Isa::avx2, Isa::avx512} : std::vector{Isa::avx2};
}

std::vector<std::string> host_caps(std::initializer_list<const char*> names) {
  std::vector<std::string> caps = {"avx2"};
  for (const char* name : names) {
    const auto is_alike = [&](const std::string& cap) {
      return host_features(cap) == host_features(name);
    };
    if (std::ranges::none_of(caps, is_alike)) caps.emplace_back(name);
  }
  return caps;
}

int seed_count(int usual) {
  const char* wanted = std::getenv("SUPPLE_TEST_SEEDS");
  return wanted != nullptr ? std::stoi(wanted) : usual;
}

Tensor tensor(DType dtype, const Dims& shape, const std::vector<double>& values) {
  Tensor result = Tensor::empty(dtype, shape);
  SUPPLE_ASSERT(result.element_count() == std::ssize(values));
  for (int64_t i = 0; i < std::ssize(values); ++i)
    write_number(dtype, result.data() + i * size_of(dtype), values[i]);
  return result;
}

std::vector<double> values_of(const Tensor& tensor) {
  std::vector<double> values(tensor.element_count());
  for (int64_t i = 0; i < std::ssize(values); ++i) values[i] = as_real(element_at(tensor, i));
  return values;
}

Tensor random_tensor(Random& random, DType dtype, const Dims& shape, bool extremes) {
  Tensor result = Tensor::empty(dtype, shape);
  const int64_t count = result.element_count();
  for (int64_t i = 0; i < count; ++i) {
    Number number =
        random.between(dtype == DType::boolean ? 0 : -5, dtype == DType::boolean ? 1 : 5);
    if (is_float(dtype)) number = static_cast<double>(random.between(-200, 200)) / 100;
    if (extremes && random.one_in(12)) {
      number = is_float(dtype)
                   ? Number(random.pick<double>({NAN, INFINITY, -INFINITY, -0.0, 0.5, 2.5}))
                   : identity_of(random.one_in(2) ? Op::min : Op::max, dtype);
    }
    write_number(dtype, result.data() + i * size_of(dtype), number);
  }
  return result;
}

int64_t evaluate(Expr size, const Sizes& sizes) {
  const auto value_of = [&](Expr symbol) {
    const auto found = sizes.find(symbol.node().name);
    return Expr(found == sizes.end() ? 3 : found->second);
  };
  return sym::substitute(size, value_of).constant();
}

Tensors random_inputs(Random& random, const Graph& graph, const Sizes& sizes, bool extremes) {
  Tensors inputs;
  for (const Input& input : graph.inputs()) {
    Dims shape;
    for (const Expr size : input.declared.shape) shape.push_back(evaluate(size, sizes));
    inputs.push_back(input.symbol ? tensor_of(evaluate(*input.symbol, sizes), DType::i64)
                                  : random_tensor(random, input.declared.dtype, shape, extremes));
  }
  return inputs;
}

std::string difference(const Tensor& actual, const Tensor& expected, double tolerance) {
  if (to_string(actual) != to_string(expected))
    return strformat("{} should be {}", actual, expected);
  double largest = 0;
  for (const double value : values_of(expected))
    largest = std::max(largest, std::isfinite(value) ? std::abs(value) : 0);
  const int64_t count = expected.element_count();
  for (int64_t i = 0; i < count; ++i) {
    const Number got = element_at(actual, i);
    const Number wanted = element_at(expected, i);
    const double x = as_real(got);
    const double y = as_real(wanted);
    const bool is_same = got == wanted && (tolerance > 0 || std::signbit(x) == std::signbit(y));
    const bool is_near = is_float(expected.dtype()) && std::abs(x - y) < tolerance * (1 + largest);
    if (is_same || is_near || (std::isnan(x) && std::isnan(y))) continue;
    return strformat("element {} of {} is {}, not {}", i, expected,
                     number_text(got, actual.dtype()), number_text(wanted, actual.dtype()));
  }
  return "";
}

Tensor strided_copy(const Tensor& tensor, Device device) {
  if (tensor.element_count() == 0) return to_device(tensor, device);
  int64_t span = 1;
  for (size_t axis = 0; axis < tensor.rank(); ++axis)
    span += (tensor.shape()[axis] - 1) * tensor.strides()[axis];
  return to_device(tensor.view({span}, {1}), device).view(tensor.shape(), tensor.strides());
}

Tensors expected_outputs(const Graph& graph, const Tensors& inputs) {
  return interpret(expand_composites(graph), inputs);
}

const Executor& general_executor(const Program::State& state) {
  return *state.parts[0].block->general().executor;
}

Program compile_text(std::string_view text, const Options& options) {
  return Program(compile(parse(text), Settings(options)));
}

std::string error_of(FunctionRef<void()> work) {
  try {
    work();
  } catch (const Error& error) {
    return error.what();
  }
  return "no error";
}

}  // namespace supple::test

// Defining a function on tensors with no framework, and compiling it.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "supple/program.h"

namespace supple::build {

/// A fixed size, or a name or a formula such as "n" or "2*n + 1".
using Size = TensorInfo::Size;
using Axes = std::vector<std::int64_t>;

/// A tensor of a function that is being defined, or a plain number. Operands broadcast and promote
/// as in PyTorch, and an op that cannot take them throws at once.
class Value {
 public:
  Value(double number);
  Value(std::int64_t number);
  Value(int number) : Value(std::int64_t{number}) {}

  struct Impl;
  explicit Value(std::shared_ptr<const Impl> impl) : impl_(std::move(impl)) {}
  [[nodiscard]] const Impl& impl() const { return *impl_; }

  [[nodiscard]] DType dtype() const;
  [[nodiscard]] std::vector<Size> shape() const;

 private:
  std::shared_ptr<const Impl> impl_;
};

using Values = std::vector<Value>;

/// One thread at a time may add to a function.
class Function {
 public:
  Function();

  /// Sizes with the same name must be equal in each call.
  Value input(const std::string& name, DType dtype, const std::vector<Size>& shape);
  /// Takes a copy of the tensor.
  Value constant(const Tensor& tensor);
  /// A size as a number to compute with.
  Value size(const Size& size);
  /// The i64 vector 0, 1, ... below `count`.
  Value iota(const Size& count);

  /// The program takes all the inputs so far, in order.
  [[nodiscard]] Program compile(const Values& outputs, const Options& options = {}) const;

 private:
  std::shared_ptr<Value::Impl> anchor_;
};

/// Any op of docs/sir.md, with its attributes as they are written there: "axis=1, epsilon=1e-5".
Values apply(std::string_view op, const Values& operands, std::string_view attributes = {});

inline Value operator-(const Value& x) { return apply("neg", {x})[0]; }
inline Value operator+(const Value& x, const Value& y) { return apply("add", {x, y})[0]; }
inline Value operator-(const Value& x, const Value& y) { return apply("sub", {x, y})[0]; }
inline Value operator*(const Value& x, const Value& y) { return apply("mul", {x, y})[0]; }
inline Value operator/(const Value& x, const Value& y) { return apply("div", {x, y})[0]; }
inline Value operator<(const Value& x, const Value& y) { return apply("lt", {x, y})[0]; }
inline Value operator<=(const Value& x, const Value& y) { return apply("le", {x, y})[0]; }
inline Value operator>(const Value& x, const Value& y) { return y < x; }
inline Value operator>=(const Value& x, const Value& y) { return y <= x; }
inline Value exp(const Value& x) { return apply("exp", {x})[0]; }
inline Value log(const Value& x) { return apply("log", {x})[0]; }
inline Value sqrt(const Value& x) { return apply("sqrt", {x})[0]; }
inline Value tanh(const Value& x) { return apply("tanh", {x})[0]; }
inline Value sigmoid(const Value& x) { return apply("sigmoid", {x})[0]; }
inline Value where(const Value& condition, const Value& x, const Value& y) {
  return apply("where", {condition, x, y})[0];
}

Value cast(const Value& x, DType dtype);
/// NumPy's, vectors included.
Value matmul(const Value& lhs, const Value& rhs);
/// `op` is "sum", "prod", "min", "max" or "mean". The first four give their identity for nothing.
Value reduce(std::string_view op, const Value& x, const Axes& axes, bool keep_dims = false);
/// One size may be -1.
Value reshape(const Value& x, const std::vector<Size>& shape);
Value permute(const Value& x, const Axes& axes);
/// Python's `x[begin:end:step]` along an axis.
Value slice(const Value& x, std::int64_t axis, const Size& begin, const Size& end,
            std::int64_t step = 1);
Value cat(const Values& pieces, std::int64_t axis);
/// The slices along `axis` that `index` names, or those where it is true if it is a bool vector.
Value take(const Value& x, const Value& index, std::int64_t axis = 0);

/// A body sees its arguments and nothing else.
using Body = std::function<Values(const Values&)>;
/// Runs one of two bodies, which must give values of the same types.
Values branch(const Value& condition, const Body& if_true, const Body& if_false,
              const Values& arguments);
/// Runs `body` on (iteration, arguments...) at most `count` times. It returns whether to go on, and
/// then new values for the first arguments, which are the results.
Values loop(const Value& count, const Body& body, const Values& arguments);

}  // namespace supple::build

#include "random_graph.h"

#include <algorithm>
#include <cmath>
#include <unordered_map>

#include "ops/indexing.h"
#include "ops/windows.h"
#include "sym/context.h"

namespace supple::test {
namespace {

using ops::apply;
using ops::binary;

constexpr int64_t most_elements = 6000;  // When each symbol is 7.

class Generator {
 public:
  explicit Generator(std::uint64_t seed) : random_(seed) {
    for (const char* name : {"a", "b", "c"}) {
      symbols_.push_back(graph_.sizes().symbol(name));
      graph_.add_input(strformat("like_{}", name), {DType::u8, {symbols_.back()}});
    }
    pool_.push_back(fresh(any_dtype(), any_shape()));
  }

  void step() {
    using Maker = Value (Generator::*)(Value);
    const Value x = random_.one_in(4) ? random_.pick(pool_) : pool_.back();
    const auto maker = random_.pick<Maker>(
        {&Generator::unary,     &Generator::elementwise, &Generator::elementwise,
         &Generator::cast,      &Generator::where,       &Generator::reshape,
         &Generator::permute,   &Generator::slice,       &Generator::broadcast,
         &Generator::join,      &Generator::gather,      &Generator::reduce,
         &Generator::normalize, &Generator::matmul,      &Generator::attention,
         &Generator::list,      &Generator::siblings,    &Generator::in_order,
         &Generator::window,    &Generator::barrier});
    try {
      const Value made = (this->*maker)(x);
      const bool fits =
          made && made.rank() <= 5 &&
          evaluate(element_count(made.shape()), {{"a", 7}, {"b", 7}, {"c", 7}}) <= most_elements;
      if (fits) pool_.push_back(made);
    } catch (const Error&) {
      return;  // The op cannot take this value.
    }
  }

  RandomGraph finish() {
    std::vector<double> tolerances;
    for (const Value value : pool_) {
      if (value != pool_.back() && !random_.one_in(6)) continue;
      graph_.add_output(strformat("output{}", tolerances.size()), value);
      tolerances.push_back(tolerance(value));
    }
    graph_.prune();
    return {std::move(graph_), tolerances};
  }

 private:
  /// Zero if compiled code must give the interpreter's very bits.
  double tolerance(Value value) {
    if (!value || !is_float(value.dtype())) return 0;
    if (const auto known = tolerances_.find(value); known != tolerances_.end())
      return known->second;
    const Op op = value.op();
    double result = 0;
    for (const Value operand : value.node().operands) result = std::max(result, tolerance(operand));
    const bool rounds_freely = has_trait(op, trait::reduction) || has_trait(op, trait::library) ||
                               has_trait(op, trait::composite) || op == Op::exp || op == Op::erf ||
                               op == Op::tanh || op == Op::log || op == Op::log1p ||
                               op == Op::log2 || op == Op::sin || op == Op::cos;
    if (result > 0 || rounds_freely)
      result = std::max(result, is_half(value.dtype()) ? 3e-2 : 1e-4);
    return tolerances_[value] = result;
  }

  bool is_exact(Value value) { return tolerance(value) == 0; }

  DType any_dtype() { return random_.one_in(2) ? DType::f32 : all_dtypes[random_.between(0, 9)]; }
  Expr any_size() {
    return random_.one_in(2) ? random_.pick(symbols_)
                             : random_.pick<int64_t>({1, 2, 3, 4, 8, 16, 19, 32});
  }
  int64_t any_axis(Value x) { return random_.between(0, std::max<int64_t>(x.rank() - 1, 0)); }

  Shape any_shape() {
    Shape shape(random_.between(1, 3));
    for (Expr& size : shape) size = any_size();
    return shape;
  }

  Value fresh(DType dtype, const Shape& shape) {
    if (!graph_.is_known_at_entry(element_count(shape))) fail("no input can have such a size");
    if (const auto dims = static_dims(shape); dims && random_.one_in(2)) {
      return ops::constant(graph_, random_tensor(random_, dtype, *dims));
    }
    return graph_.add_input(strformat("x{}", graph_.inputs().size()), {dtype, shape});
  }

  /// An exact value, or an earlier one of the same shape, that broadcasts with `x`.
  Value partner(Value x) {
    if (random_.one_in(6))
      return random_.one_in(2) ? ops::literal(graph_, int64_t{2}) : ops::literal(graph_, 0.3);
    if (random_.one_in(8)) return ops::size(graph_, random_.pick(symbols_));
    if (x.rank() > 0 && random_.one_in(8)) return ops::positions(x, any_axis(x));
    const Value earlier = random_.pick(pool_);
    if (earlier.shape() == x.shape() || (is_exact(earlier) && random_.one_in(30))) return earlier;
    Shape shape(x.shape().begin() + random_.between(0, x.rank()) / 2, x.shape().end());
    for (Expr& size : shape) {
      // A size of another name is equal or 1 in some calls, and refused in the others.
      if (random_.one_in(4))
        size = size.is_constant() || !random_.one_in(5) ? 1 : random_.pick(symbols_);
    }
    return fresh(random_.one_in(4) ? any_dtype() : x.dtype(), shape);
  }

  Value unary(Value x) {
    if (!is_exact(x) || random_.one_in(2)) {
      return apply(random_.pick<Op>({Op::neg, Op::abs, Op::tanh, Op::erf, Op::relu, Op::sigmoid,
                                     Op::gelu, Op::copy}),
                   {x});
    }
    const Op op = random_.pick<Op>({Op::floor, Op::ceil, Op::round, Op::trunc, Op::sqrt, Op::exp,
                                    Op::log, Op::log1p, Op::log2, Op::sin, Op::cos, Op::is_nan});
    return apply(op, {op == Op::exp ? binary(Op::min, x, 3) : x});
  }

  Value elementwise(Value x) {
    Value y = partner(x);
    if (random_.one_in(2)) std::swap(x, y);
    if (!is_exact(x) || !is_exact(y) || random_.one_in(2)) {
      const Op op = random_.pick<Op>({Op::add, Op::sub, Op::mul, Op::min, Op::max});
      const bool magnifies = op == Op::mul && !(is_exact(x) && is_exact(y));
      return magnifies ? tamed(x) * tamed(y) : binary(op, x, y);
    }
    const Op op = random_.pick<Op>({Op::div, Op::div_trunc, Op::fmod, Op::pow, Op::bit_and,
                                    Op::bit_or, Op::bit_xor, Op::eq, Op::ne, Op::lt, Op::le,
                                    Op::shl, Op::shr, Op::philox, Op::atan2});
    if (has_trait(op, trait::divides) && !is_float(y.dtype())) y = binary(Op::bit_or, y, 1);
    return binary(op, x, y);
  }

  Value cast(Value x) {
    const DType dtype = any_dtype();
    return is_exact(x) || is_float(dtype) ? ops::cast(x, dtype) : Value();
  }

  Value where(Value x) {
    const Value condition = partner(x);
    return is_exact(condition) ? ops::where(ops::cast(condition, DType::boolean), x, partner(x))
                               : Value();
  }

  Value reshape(Value x) {
    Shape shape = x.shape();
    const int64_t axis = any_axis(x);
    const Expr factor = random_.pick<Expr>({1, 2, 4, 8, random_.pick(symbols_)});
    if (x.rank() == 0) return ops::unsqueeze(x, 0);
    if (const auto rest = sym::exact_quotient(shape[axis], factor); rest && random_.one_in(2)) {
      shape[axis] = factor;
      shape.insert(shape.begin() + axis + random_.between(0, 1), *rest);
    } else if (axis > 0 && !random_.one_in(4)) {
      shape[axis - 1] = shape[axis - 1] * shape[axis];
      shape.erase(shape.begin() + axis);
    } else {
      std::ranges::reverse(shape);
    }
    return ops::reshape(x, shape);
  }

  Value permute(Value x) {
    Axes axes = first_axes(x.rank());
    for (int64_t i = 1; i < x.rank(); ++i) std::swap(axes[i], axes[random_.between(0, i)]);
    return ops::permute(x, axes);
  }

  Value slice(Value x) {
    const int64_t step = random_.pick<int64_t>({1, 1, 1, 2, 3, -1, -2});
    Expr begin = random_.pick<Expr>({0, 0, 1, 2, -9});
    Expr end = random_.pick<Expr>({1000, 1000, -1, 5, random_.pick(symbols_)});
    if (step < 0) std::swap(begin, end);
    return ops::slice_between(x, any_axis(x), begin, end, step);
  }

  Value broadcast(Value x) {
    const Value widened = ops::unsqueeze(x, random_.between(0, x.rank()));
    Shape shape = widened.shape();
    std::ranges::replace(shape, 1, any_size());
    return ops::broadcast(widened, shape);
  }

  Value join(Value x) {
    if (x.rank() == 0) return {};
    const int64_t axis = any_axis(x);
    Shape shape = x.shape();
    if (random_.one_in(2)) {
      const Expr before = random_.pick<Expr>({0, 1, 3, random_.pick(symbols_)});
      return apply(
          Op::pad, {x, ops::literal(graph_, int64_t{7})},
          {.axis = axis, .start = before, .size = shape[axis] + before + random_.between(0, 2)});
    }
    shape[axis] = any_size();
    Values pieces = {fresh(x.dtype(), shape), x};
    if (random_.one_in(2)) pieces.push_back(binary(Op::add, x, x));
    return apply(Op::cat, pieces, {.axis = axis});
  }

  Value gather(Value x) {
    if (x.rank() == 0) return {};
    const int64_t axis = any_axis(x);
    const Shape shape = random_.one_in(2) ? Shape{any_size()} : Shape{any_size(), 2};
    Values operands = {x};
    for (int64_t next = axis; next < x.rank() && (next == axis || random_.one_in(3)); ++next) {
      graph_.require({sym::Relation::at_most, 1, x.shape()[next]},
                     [] { return "nothing to gather"; });
      const Value wide =
          ops::cast(fresh(random_.one_in(2) ? DType::i64 : DType::i32, shape), DType::i64);
      operands.push_back(binary(Op::fmod, wide, ops::size(graph_, x.shape()[next])));
    }
    return apply(Op::gather, operands, {.axis = axis, .wrap = true});
  }

  Value reduce(Value x) {
    if (random_.one_in(8)) return apply(Op::cumsum, {x}, {.axis = any_axis(x)});
    if (is_exact(x) && random_.one_in(8)) {
      return apply(random_.one_in(2) ? Op::argmax : Op::argmin, {x}, {.axis = any_axis(x)});
    }
    Axes axes = first_axes(x.rank());
    std::erase_if(axes, [&](int64_t /*axis*/) { return random_.one_in(2); });
    const Op op = random_.pick<Op>({Op::reduce_sum, Op::reduce_max, Op::reduce_min,
                                    is_float(x.dtype()) ? Op::mean : Op::reduce_prod});
    const bool keeps = random_.one_in(2);
    const Value reduced = apply(op, {x}, {.axes = axes, .keep_dims = keeps});
    return keeps && random_.one_in(2) ? binary(Op::add, x, reduced) : reduced;
  }

  /// Bounded, so that what follows does not magnify small differences.
  static Value tamed(Value x) {
    return is_float(x.dtype()) ? binary(Op::max, binary(Op::min, x, 1.5), -1.5) : x;
  }

  Value normalize(Value x) {
    const Op op = random_.pick<Op>({Op::softmax, Op::log_softmax, Op::layer_norm});
    const int64_t axis = random_.one_in(2) ? -1 : any_axis(x);
    if (op != Op::layer_norm) return apply(op, {is_exact(x) ? x : tamed(x)}, {.axis = axis});
    return apply(op,
                 {tamed(x), x.rank() > 0 ? tamed(fresh(DType::f32, {x.shape().back()})) : Value()},
                 {.axis = axis, .epsilon = 0.1});
  }

  Value matmul(Value x) {
    if (x.rank() == 0) return {};
    Shape shape = {x.shape().back(), random_.one_in(4) ? 70 : any_size()};
    if (x.rank() > 2 && random_.one_in(2)) shape.insert(shape.begin(), x.shape().end()[-3]);
    // A plain input is small already, but for its extremes, and tests reading views in place.
    const bool is_view_of_input = has_trait(x.op(), trait::view) && x.operand(0).op() == Op::input;
    if (!is_view_of_input) x = tamed(x);
    if (random_.one_in(4)) return ops::matmul(x, ops::transpose(x));
    return ops::matmul(x, tamed(fresh(x.dtype(), shape)));
  }

  Value attention(Value x) {
    if (x.rank() < 2) return {};
    const Value q = tamed(x);
    Shape keys = q.shape();
    keys.end()[-2] = any_size();
    const Value k = tamed(fresh(q.dtype(), keys));
    const Shape mask = {random_.one_in(2) ? 1 : q.shape().end()[-2],
                        random_.one_in(4) ? 1 : keys.end()[-2]};
    const Value bias = random_.one_in(2) ? fresh(q.dtype(), mask) : Value();
    const Value keep = random_.one_in(2) ? fresh(DType::boolean, mask) : Value();
    keys.back() = any_size();
    return apply(Op::attention, {q, k, tamed(fresh(q.dtype(), keys)), bias, keep},
                 {.scale = 0.25,
                  .fill = random_.pick<double>({-INFINITY, -3e38}),
                  .zero_masked = random_.one_in(2),
                  .zero_nan = random_.one_in(2)});
  }

  Value list(Value x) {
    const Attributes at{.axis = any_axis(x), .size = random_.between(1, 5)};
    const Value items =
        random_.one_in(2) ? apply(Op::split, {x}, at) : apply(Op::unbind, {x}, {.axis = at.axis});
    return apply(Op::item, {items}, {.start = random_.one_in(2) ? 0 : items.type().length - 1});
  }

  /// Two readers of one value, which may become one kernel, or two in a chain.
  Value siblings(Value x) {
    const Value first = random_.one_in(2) ? reduce(x) : unary(x);
    if (first) pool_.push_back(first);
    const Value second = random_.one_in(2) ? reduce(x) : elementwise(x);
    return first && second && random_.one_in(2) ? binary(Op::add, first, second) : second;
  }

  Value in_order(Value x) {
    if (x.rank() == 0) return {};
    const int64_t axis = any_axis(x);
    const Expr length = x.shape()[axis];
    if (is_exact(x) && random_.one_in(2)) {
      const Expr size = random_.one_in(2) ? length : sym::min(length, 2);
      return apply(Op::argsort, {x}, {.axis = axis, .size = size, .descending = random_.one_in(2)});
    }
    graph_.require({sym::Relation::at_most, 1, length}, [] { return "nowhere to scatter"; });
    const Value index =
        binary(Op::fmod, fresh(DType::i64, {any_size()}), ops::size(graph_, length));
    Shape shape = x.shape();
    shape[axis] = random_.one_in(4) ? 1 : index.shape()[0];
    return apply(random_.pick<Op>({Op::scatter, Op::scatter_add, Op::scatter_min, Op::scatter_max}),
                 {tamed(x), tamed(fresh(x.dtype(), shape)), index}, {.axis = axis, .wrap = true});
  }

  Value window(Value x) {
    const ops::Sliding sliding{
        {random_.between(1, 3)}, {random_.between(1, 2)}, {random_.between(1, 2)}, {2}, {3}};
    if (x.rank() != 3 || !is_float(x.dtype()))
      return ops::windows(x, sliding, ops::literal(graph_, int64_t{1}));
    const Value weight = tamed(fresh(x.dtype(), {any_size(), x.shape()[1], sliding.size[0]}));
    return apply(Op::conv, {tamed(x), weight}, ops::conv_attributes(sliding, 1));
  }

  /// A size that depends on data, a branch or a loop.
  Value barrier(Value x) {
    if (x.rank() == 0 || !random_.one_in(2)) return {};
    if (random_.one_in(2)) {
      if (!graph_.is_known_at_entry(element_count(x.shape()))) return {};
      return ops::take(x, 0, ops::true_positions(fresh(DType::boolean, {x.shape()[0]})));
    }
    const auto region = [&](Op op, bool loops) {
      const auto body = std::make_shared<Graph>(graph_.new_region());
      if (loops)
        body->add_output("output0",
                         binary(Op::lt, body->add_input("turn", scalar_type(DType::i64)), 1));
      const Value given = body->add_input("x", x.type());
      body->add_output(loops ? "output1" : "output0", binary(op, given, ops::flip(given, 0)));
      return Region(body);
    };
    if (random_.one_in(2))
      return graph_.add(Op::loop, {ops::size(graph_, random_.pick(symbols_)), x}, {},
                        {region(Op::max, true)});
    return graph_.add(Op::if_, {fresh(DType::boolean, {}), x}, {},
                      {region(Op::min, false), region(Op::max, false)});
  }

  Random random_;
  Graph graph_;
  Shape symbols_;
  Values pool_;
  std::unordered_map<Value, double> tolerances_;
};

}  // namespace

RandomGraph random_graph(std::uint64_t seed, int steps) {
  Generator generator(seed);
  for (int step = 0; step < steps; ++step) generator.step();
  return generator.finish();
}

}  // namespace supple::test

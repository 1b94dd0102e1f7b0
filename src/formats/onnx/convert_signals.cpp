// ONNX's Fourier transforms and their windows. A transform is a product with a matrix of waves.
#include <numbers>

#include "formats/onnx/call.h"
#include "formats/onnx/runtime_axes.h"
#include "ir/infer.h"
#include "ops/windows.h"

namespace supple::onnx {
namespace {

using namespace ops;

constexpr double turn = 2 * std::numbers::pi;

/// The weights of a constant, and of the cosines of one turn and of two.
Value cosine_window(OnnxCall& call, std::array<double, 3> weights) {
  const Expr length = call.size(0, Sign::nonnegative);
  const Value angle = cast(iota(call.graph(), length), DType::f64) * turn /
                      size(call.graph(), length - (call.flag("periodic", true) ? 0 : 1));
  return cast(weights[0] - cos(angle) * weights[1] + cos(angle * 2) * weights[2],
              dtype_from_onnx(call.integer("output_datatype", 1)));
}

Value hamming_window(OnnxCall& call) {
  if (call.opset() < 29) return cosine_window(call, {25.0 / 46, 21.0 / 46, 0});
  return cosine_window(call, {call.real("alpha", 0.54F), call.real("beta", 0.46F), 0});
}

/// The first `count` terms of the transform of length `length`, from [..., samples, parts] to
/// [..., count, 2]. There are one or two parts: real and imaginary.
Value transform(Value signal, Expr length, Expr count, bool is_inverse) {
  Graph& graph = signal.graph();
  const int64_t parts = fixed(signal.shape().back(), "the number of parts of a sample");
  if (parts != 1 && parts != 2) fail("{} is neither real nor complex", signal.type());
  const Expr samples = sym::min(size_along(signal, -2), length);
  const Value period = size(graph, length);
  const Value steps = fmod(unsqueeze(iota(graph, samples), 1) * iota(graph, count), period);
  const Value angle = cast(steps, DType::f64) * (is_inverse ? turn : -turn) / period;
  const Value cosine = cast(cos(angle), signal.dtype());
  const Value sine = cast(sin(angle), signal.dtype());
  Values waves = {stack({cosine, sine}, 2)};
  if (parts == 2) waves.push_back(stack({-sine, cosine}, 2));
  const auto leading = std::span(signal.shape()).first(signal.rank() - 2);
  const Value rows =
      reshape(slice(signal, -2, 0, samples), {element_count(leading), samples * parts});
  const Value terms = matmul(rows, reshape(stack(waves, 1), {samples * parts, count * 2}));
  return reshape(is_inverse ? terms / period : terms, joined({leading, Shape{count, 2}}));
}

Value dft_along(OnnxCall& call, Value x, int64_t axis) {
  Axes order = first_axes(x.rank());
  std::swap(order[axis], order[x.rank() - 2]);
  Value signal = permute(x, order);
  const bool is_inverse = call.flag("inverse");
  const bool is_one_sided = call.flag("onesided");
  const bool gives_reals = is_inverse && is_one_sided;
  const Expr samples = x.shape()[axis];
  const Expr usual = gives_reals ? 2 * (samples - 1) : samples;
  const Expr length = call.optional_input(1) ? call.size(1, Sign::nonnegative) : usual;
  const Expr half = sym::floor_div(length, 2) + 1;
  if (gives_reals) {
    // Each term but the first and the middle one stands for its mirror image too.
    signal = slice(signal, -2, 0, sym::min(samples, half));
    const Value term = positions(signal, x.rank() - 2);
    signal = where(eq(term, 0) | eq(term * 2, size(call.graph(), length)), signal, signal * 2);
  }
  const Value y =
      transform(signal, length, is_one_sided && !is_inverse ? half : length, is_inverse);
  return cast(permute(gives_reals ? slice(y, -1, 0, 1) : y, order), call.input(0).dtype());
}

/// The axis arrives in each call, so the result's sizes are read from data.
Value dft_along_any(OnnxCall& call, Value x, Value axis) {
  const int64_t last = x.rank() - 1;
  const int64_t parts = fixed(x.shape().back(), "the number of parts of a sample");
  axis = expect_below(where(lt(axis, 0), axis + x.rank(), axis), last);
  const Shape around = around_axis(call, select(x, last, 0), axis).shape();
  const Value y = dft_along(call, reshape(x, joined({around, Shape{parts}})), 1);
  const Value sizes = x.graph().add(Op::sizes, {}, {.shape = select(x, last, 0).shape()});
  const Shape shape = call.scope().sizes_in(
      per_axis(last, axis, size(x.graph(), y.shape()[1]), sizes), Sign::nonnegative);
  return reshape(y, joined({shape, Shape{y.shape().back()}}));
}

Value dft(OnnxCall& call) {
  const Value x = widen(call.input(0));
  if (x.rank() < 2) fail("it needs samples and their parts, not {}", x.type());
  if (!call.is_fixed(2)) return dft_along_any(call, x, reshape(call.input(2), {}));
  const Axes given = call.optional_input(2)
                         ? call.constants(2)
                         : Axes{call.integer("axis", call.opset() < 20 ? 1 : -2)};
  if (given.empty()) fail("its axis is empty");
  const int64_t axis = normalize_axis(given[0], x.rank());
  if (axis == x.rank() - 1) fail("the last axis of {} holds the parts of its samples", x.type());
  return dft_along(call, x, axis);
}

Value stft(OnnxCall& call) {
  const Value signal =
      widen(call.input(0).rank() == 2 ? unsqueeze(call.input(0), 2) : call.input(0, 3));
  const Value window = call.optional_input(2);
  const Expr usual = window ? size_along(window, 0) : signal.shape()[1];
  const Expr length = call.optional_input(3) ? call.size(3, Sign::nonnegative) : usual;
  const Sliding sliding{{length}, {call.size(1, Sign::nonnegative)}, {1}, {0}, {0}};
  Value frames = windows(transpose(signal), sliding, full(signal, {}, 0));
  if (window) frames = frames * widen(window);
  const Expr count = call.flag("onesided", true) ? sym::floor_div(length, 2) + 1 : length;
  return cast(transform(permute(frames, {0, 2, 3, 1}), length, count, false),
              call.input(0).dtype());
}

/// Triangles whose corners are evenly spaced on the mel scale, and then rounded down to bins.
Value mel_weights(OnnxCall& call) {
  Graph& graph = call.graph();
  const Expr bands = call.size(0, Sign::nonnegative);
  const Expr length = call.size(1, Sign::nonnegative);
  const auto number = [&](size_t position) {
    return cast(reshape(call.input(position), {}), DType::f64);
  };
  const Value low = log10(number(3) / 700 + 1);
  const Value step = (log10(number(4) / 700 + 1) - low) / size(graph, bands + 2);
  const Value hertz = (pow(10, cast(iota(graph, bands + 2), DType::f64) * step + low) - 1) * 700;
  const Value corners = floor(hertz * size(graph, length + 1) / number(2));
  const Value left = slice(corners, 0, 0, bands);
  const Value peak = slice(corners, 0, 1, bands);
  const Value right = slice(corners, 0, 2, bands);
  const Value bin = unsqueeze(iota(graph, sym::floor_div(length, 2) + 1), 1);
  const Value slope =
      where(lt(bin, peak), (bin - left) / (peak - left), (right - bin) / (right - peak));
  return cast(where(eq(bin, peak), 1, where(gt(bin, left) & lt(bin, right), slope, 0)),
              dtype_from_onnx(call.integer("output_datatype", 1)));
}

}  // namespace

Converters signal_converters() {
  return {
      {"BlackmanWindow", [](OnnxCall& call) { return cosine_window(call, {0.42, 0.5, 0.08}); }},
      {"DFT", dft},
      {"HammingWindow", hamming_window},
      {"HannWindow", [](OnnxCall& call) { return cosine_window(call, {0.5, 0.5, 0}); }},
      {"MelWeightMatrix", mel_weights},
      {"STFT", stft},
  };
}

}  // namespace supple::onnx

// Products, convolutions, pooling and layer norm, in the forms that runtimes have kernels for.
#include <algorithm>
#include <cmath>

#include "formats/onnx/export/exporter.h"
#include "ir/promotion.h"
#include "ops/windows.h"

namespace supple::onnx {
namespace {

Axes constants_in(const Shape& sizes) {
  Axes values;
  for (const Expr size : sizes) values.push_back(size.constant());
  return values;
}

Fields window_fields(const ops::Sliding& sliding) {
  return integers("kernel_shape", constants_in(sliding.size)) +
         integers("strides", constants_in(sliding.strides)) +
         integers("pads", constants_in(joined({sliding.before, sliding.after})));
}

/// The tensor that the reduction pools, and how, if it reads windows as `ops::windows` makes them.
std::optional<std::pair<Value, ops::Sliding>> pooled_by(const Node& reduction, double fill) {
  Value x = reduction.operands[0];
  const int64_t rank = std::ssize(reduction.attributes.axes);
  Axes order = first_axes(x.rank());
  if (x.op() == Op::permute) order = std::exchange(x, x.operand(0)).attributes().axes;
  if (rank < 1 || rank > 3 || x.rank() != 2 + 2 * rank || order[0] != 0 || order[1] != 1) return {};
  ops::Sliding sliding{Shape(rank), Shape(rank), Shape(rank), Shape(rank), Shape(rank)};
  for (int64_t i = rank - 1; i >= 0; --i, x = x.operand(0)) {
    const Attributes& at = x.attributes();
    if (x.op() != Op::restride || at.axis != 2 + 2 * i || at.start != 0 || at.shape.size() != 2 ||
        order[2 + i] != at.axis || reduction.attributes.axes[i] != 2 + rank + i ||
        !static_dims({at.shape[1], at.strides[0], at.strides[1]}) || at.shape[1] == 0 ||
        std::ranges::count(at.strides, 0) > 0)
      return {};
    const Expr span = (at.shape[1] - 1) * at.strides[1] + 1;
    if (at.shape[0] != sym::floor_div(x.operand(0).shape()[at.axis] - span, at.strides[0]) + 1)
      return {};
    sliding.size[i] = at.shape[1];
    sliding.strides[i] = at.strides[0];
    sliding.dilations[i] = at.strides[1];
  }
  for (; x.op() == Op::pad && x.attributes().axis >= 2; x = x.operand(0)) {
    const Attributes& at = x.attributes();
    const int64_t i = at.axis - 2;
    const Expr before = sliding.before[i] + at.start;
    const Expr after = sliding.after[i] + at.size - at.start - x.operand(0).shape()[at.axis];
    const std::optional<Number> filled = single_number(x.operand(1));
    if (!filled || as_real(*filled) != fill || !static_dims({before, after}) ||
        std::max(before.constant(), after.constant()) >= sliding.size[i].constant())
      break;
    sliding.before[i] = before;
    sliding.after[i] = after;
  }
  return std::pair(x, sliding);
}

/// The result `y` of a `MaxPool` of `x`, with NaN for each window that has one and -inf for each
/// that has nothing else. Runtimes skip the first and start above the second, so another pool finds
/// them.
Name with_special_maxima(Exporter& out, const Name& y, const Name& x, DType dtype,
                         const Fields& window) {
  const auto number = [&](double value) { return out.number(value, dtype); };
  const Name is_above = out.cast(out.add("Greater", {x, number(-HUGE_VAL)}), DType::boolean, dtype);
  const Name grade =
      out.add("MaxPool", {out.add("Where", {out.add("IsNaN", {x}), number(2), is_above})}, window);
  const Name special =
      out.add("Where", {out.add("Equal", {grade, number(2)}), number(NAN), number(-HUGE_VAL)});
  return out.add("Where", {out.add("Equal", {grade, number(1)}), y, special});
}

/// Whether the value is codes with a scale that makes each of them a finite f32.
bool is_finite_dequantization(Value x) {
  const auto& host = x.attributes().host;
  if (!host || host->name != "DequantizeLinear" || x.dtype() != DType::f32) return false;
  const std::optional<Number> scale = single_number(x.operand(1));
  return scale && std::abs(as_real(*scale)) < 0x1p90;
}

}  // namespace

Name emit_matmul(Exporter& out, const Node& node) {
  const DType dtype = node.types[0].dtype;
  const DType carrier = carrier_of(dtype);
  const Name lhs = out.as(node.operands[0], carrier);
  return out.cast(out.add("MatMul", {lhs, out.as(node.operands[1], carrier)}), carrier, dtype);
}

std::optional<Name> emit_gemm(Exporter& out, const Node& sum) {
  const size_t side = out.is_private(sum.operands[0], Op::matmul) ? 0 : 1;
  const Value product = sum.operands[side];
  const Value bias = sum.operands[1 - side];
  const DType dtype = product.dtype();
  if (!out.is_private(product, Op::matmul) || product.rank() != 2 ||
      product.type() != sum.types[0] || bias.dtype() != dtype || !is_float(dtype) ||
      dtype == DType::bf16 || bias.shape() != Shape{product.shape()[1]})
    return std::nullopt;
  Names inputs;
  Fields fields;
  for (Value matrix : product.node().operands) {
    if (matrix.op() == Op::permute && matrix.attributes().axes == Axes{1, 0}) {
      fields += integer(inputs.empty() ? "transA" : "transB", 1);
      matrix = matrix.operand(0);
    }
    inputs.push_back(out[matrix]);
  }
  inputs.push_back(out[bias]);
  return out.add("Gemm", inputs, fields);
}

Fields conv_fields(const Node& node) {
  const ops::Sliding sliding = ops::sliding_of(node);
  return window_fields(sliding) + integer("group", node.attributes.groups) +
         integers("dilations", constants_in(sliding.dilations));
}

Name emit_conv(Exporter& out, const Node& node) {
  const DType dtype = node.types[0].dtype;
  const DType carrier = carrier_of(dtype);
  Names inputs;
  for (const Value operand : node.operands) {
    if (operand) inputs.push_back(out.as(operand, carrier));
  }
  return out.cast(out.add("Conv", inputs, conv_fields(node)), carrier, dtype);
}

/// With no `divisor`, it takes the maximum.
std::optional<Name> emit_pool(Exporter& out, const Node& reduction, std::optional<double> divisor) {
  const DType dtype = reduction.types[0].dtype;
  if (computed_in(dtype) != DType::f32 || reduction.attributes.keep_dims) return std::nullopt;
  const auto pooled = pooled_by(reduction, divisor ? 0 : -INFINITY);
  if (!pooled) return std::nullopt;
  const auto& [x, sliding] = *pooled;
  Fields fields = window_fields(sliding);
  if (!divisor) {
    fields += integers("dilations", constants_in(sliding.dilations));
  } else if (*divisor == static_cast<double>(element_count(sliding.size).constant()) &&
             sliding.dilations == Shape(sliding.rank(), 1)) {
    fields += integer("count_include_pad", 1);
  } else {
    return std::nullopt;
  }
  const DType carrier = carrier_of(dtype);
  const Name all = out.as(x, carrier);
  const Name y = out.add(divisor ? "AveragePool" : "MaxPool", {all}, fields);
  const bool is_open = !divisor && out.is_strict() && !is_finite_dequantization(x);
  return out.cast(is_open ? with_special_maxima(out, y, all, carrier, fields) : y, carrier, dtype);
}

Names emit_layer_norm(Exporter& out, const Node& node) {
  const Value x = node.operands[0];
  const int64_t axis = node.attributes.axis;
  const Shape row(x.shape().begin() + axis, x.shape().end());
  const auto parameters = std::span(node.operands).subspan(1);
  const auto is_like_x = [&](Value given) { return !given || given.dtype() == x.dtype(); };
  const DType carrier =
      std::ranges::all_of(parameters, is_like_x) ? carrier_of(x.dtype()) : DType::f32;
  const auto fits = [&](Value given) { return given && given.shape() == row; };
  const bool has_bias = fits(parameters[1]) && (!parameters[0] || fits(parameters[0]));
  Names inputs = {out.as(x, carrier)};
  inputs.push_back(
      fits(parameters[0])
          ? out.as(parameters[0], carrier)
          : out.add("ConstantOfShape", {out.sizes().vector(row)},
                    tensor_attribute("value", tensor_of(1.0, carrier).view({1}, {1}))));
  if (has_bias) inputs.push_back(out.as(parameters[1], carrier));
  const auto is_read = [&](Value result) {
    return !out.readers(result).empty() ||
           std::ranges::count(out.graph().outputs(), result, &Output::value) > 0;
  };
  Names y =
      out.draft().add("LayerNormalization", inputs,
                      integer("axis", axis - x.rank()) + real("epsilon", node.attributes.epsilon),
                      is_read({node, 1}) || is_read({node, 2}) ? 3 : 1);
  if (parameters[0] && !fits(parameters[0]))
    y[0] = out.add("Mul", {y[0], out.as(parameters[0], carrier)});
  if (parameters[1] && !has_bias) y[0] = out.add("Add", {y[0], out.as(parameters[1], carrier)});
  y[0] = out.cast(y[0], carrier, x.dtype());
  y.resize(3);
  return y;
}

}  // namespace supple::onnx

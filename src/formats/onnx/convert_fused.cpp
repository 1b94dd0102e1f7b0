// The ops beyond the standard that ONNX Runtime writes into a model that it has optimised, or keeps
// for old exporters. Each is a few standard ops.
#include "formats/onnx/lookup.h"
#include "ops/indexing.h"
#include "ops/windows.h"

namespace supple::onnx {
namespace {

using namespace ops;

/// The standard op `name` on `x`, with these attributes.
Value activated(OnnxCall& call, std::string_view name, Value x,
                std::vector<AttributeProto> attributes) {
  if (name.empty()) return x;
  const Converter* converter = find_converter(name);
  if (converter == nullptr) fail("the activation {} is not supported", quote(name));
  const NodeProto node{.op_type = name, .inputs = {"x"}, .attributes = std::move(attributes)};
  OnnxCall activation(node, {x}, call.scope());
  const Value y = (*converter)(activation).items.at(0).tensor();
  activation.expect_all_read();
  return y;
}

Value fused_conv(OnnxCall& call) {
  Value y = call.convert_as("Conv", {call.input(0), call.input(1), call.optional_input(2)})
                .items[0]
                .value;
  if (const Value addend = call.optional_input(3))
    y = y + expect_shape(addend, y.shape(), "the addend");
  const std::string_view name = call.text("activation", "");
  const std::vector<float> given = call.reals("activation_params").value_or(std::vector<float>());
  if (given.size() > 2 || (name == "Clip" && given.size() != 2))
    fail("the activation {} cannot take {} parameters", quote(name), given.size());
  if (name == "Clip") return clamp(y, given[0], given[1]);
  std::vector<AttributeProto> attributes;
  for (const float number : given)
    attributes.push_back({.name = attributes.empty() ? "alpha" : "beta", .floats = {number}});
  return activated(call, name, y, std::move(attributes));
}

Value fused_gemm(OnnxCall& call) {
  const Results product =
      call.convert_as("Gemm", {call.input(0), call.input(1), call.optional_input(2)});
  std::vector<AttributeProto> attributes;
  for (const std::string_view name : {"alpha", "beta", "gamma"}) {
    if (const std::optional<double> number = call.real(strformat("activation_{}", name)))
      attributes.push_back({.name = name, .floats = {static_cast<float>(*number)}});
  }
  return activated(call, call.text("activation", ""), product.items[0].value,
                   std::move(attributes));
}

Value nhwc_max_pool(OnnxCall& call) {
  const Results pooled = call.convert_as("MaxPool", {move_axis(call.input(0), -1, 1)});
  return move_axis(pooled.items[0].value, 1, -1);
}

Value expand_dims(OnnxCall& call) {
  const Axes axes = call.constants(1);
  if (axes.size() != 1) fail("it needs one axis, not [{}]", join(axes));
  return unsqueeze(call.input(0), axes[0]);
}

Value pairwise_distances(OnnxCall& call) {
  const Value a = call.input(0, 2);
  const Value b = expect_shape(call.input(1, 2), {call.input(1).shape()[0], a.shape()[1]}, "B");
  const Value gaps = unsqueeze(a, 1) - b;
  const Value squares = apply(Op::reduce_sum, {gaps * gaps}, {.axes = {2}});
  const bool is_squared = call.choice("metric", {"sqeuclidean", "euclidean"}) == "sqeuclidean";
  return is_squared ? squares : sqrt(squares);
}

Value image_scaler(OnnxCall& call) {
  const Value x = call.input(0, 4);
  const std::vector<float> bias = call.reals("bias").value_or(std::vector<float>());
  const Value biases =
      constant(call.graph(), Tensor::borrow(DType::f32, {std::ssize(bias)}, bias.data()).clone());
  return x * call.real("scale", 1) +
         per_channel(cast(expect_shape(biases, {x.shape()[1]}, "the bias"), x.dtype()), 4);
}

/// The border is left, top, right and bottom. A `scale` gives the height and the width instead.
Value crop_border(OnnxCall& call) {
  const Axes border = call.integers("border").value_or(Axes());
  const Axes extent = call.integers("scale").value_or(Axes());
  if (border.size() != 4 || (!extent.empty() && extent.size() != 2))
    fail("it needs a border of 4 numbers, and a scale of 2 or none");
  Value x = call.input(0, 4);
  for (const int64_t i : {0, 1}) {
    const int64_t start = border[1 - i];
    x = slice(x, 2 + i, start,
              extent.empty() ? x.shape()[2 + i] - start - border[3 - i] : Expr(extent[i]));
  }
  return x;
}

Converter same_as(std::string_view op) {
  return [op](OnnxCall& call) { return (*find_converter(op))(call); };
}

}  // namespace

Converters fused_converters() {
  return {
      {"Affine", [](OnnxCall& c) { return c.input(0) * c.real("alpha", 1) + c.real("beta", 0); }},
      {"Crop", crop_border},
      {"ImageScaler", image_scaler},
      {"MemcpyFromHost", same_as("Identity")},
      {"MemcpyToHost", same_as("Identity")},
      {"ParametricSoftplus",
       [](OnnxCall& c) { return softplus(c.input(0) * c.real("beta", 1)) * c.real("alpha", 1); }},
      {"Scale", [](OnnxCall& c) { return c.input(0) * c.real("scale", 1); }},
      {"ScaledTanh",
       [](OnnxCall& c) { return tanh(c.input(0) * c.real("beta", 1)) * c.real("alpha", 1); }},
      {"com.microsoft.CDist", pairwise_distances},
      {"com.microsoft.ExpandDims", expand_dims},
      {"com.microsoft.FusedConv", fused_conv},
      {"com.microsoft.FusedGemm", fused_gemm},
      {"com.microsoft.GatherND", same_as("GatherND")},
      {"com.microsoft.NhwcMaxPool", nhwc_max_pool},
      {"com.microsoft.TransposeMatMul", same_as("com.microsoft.FusedMatMul")},
      {"com.microsoft.Trilu", same_as("Trilu")},
  };
}

}  // namespace supple::onnx

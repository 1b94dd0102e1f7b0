// Reductions, scans and sorts. ONNX says nothing of NaN in those that compare.
#include <cmath>

#include "formats/onnx/export/exporter.h"
#include "ir/arithmetic.h"
#include "ir/promotion.h"
#include "ops/math.h"
#include "sym/prove.h"

namespace supple::onnx {
namespace {

/// A runtime may add terms one by one, so a sum of more is taken in f64.
constexpr int64_t max_narrow_terms = 1 << 14;

Name reduce(Exporter& out, std::string_view op, const Name& x, const Axes& axes, bool keep_dims) {
  const Fields keeps = integer("keepdims", keep_dims ? 1 : 0);
  if (out.opset() < 18 && op != "ReduceSum")
    return out.add(op, {x}, integers("axes", axes) + keeps);
  return out.add(op, {x, out.sizes().constants(axes)}, keeps);
}

/// The numbers in their order, with NaN beyond the end that has this sign.
Name sort_keys(Exporter& out, Value x, double sign) {
  if (!is_float(x.dtype()) || !out.is_strict()) return out.as(x, carrier_of(x.dtype()));
  const Name wide = out.as(x, DType::f64);
  const double last = sign * std::numeric_limits<double>::max();
  return out.add("Where",
                 {out.add("IsNaN", {wide}), out.number(sign * INFINITY, DType::f64),
                  out.add(sign > 0 ? "Min" : "Max", {wide, out.number(last, DType::f64)})});
}

}  // namespace

Name only_nans(Exporter& out, const Name& x, DType dtype) {
  return out.add("Where", {out.add("IsNaN", {x}), x, out.number(0.0, dtype)});
}

Name emit_reduction(Exporter& out, const Node& node, bool keep_dims) {
  const Value x = node.operands[0];
  const Axes& axes = node.attributes.axes;
  const DType dtype = node.types[0].dtype;
  const Expr count = ops::count_along(x, axes);
  const bool is_long_sum = (node.op == Op::reduce_sum || node.op == Op::mean) && is_float(dtype) &&
                           out.is_strict() && !sym::provably_at_most(count, max_narrow_terms);
  const DType carrier = is_long_sum ? DType::f64 : carrier_of(dtype);
  if (axes.empty()) return out.as(x, dtype);
  if (node.op == Op::reduce_max && !keep_dims) {
    if (std::optional<Name> pooled = emit_pool(out, node, std::nullopt)) return std::move(*pooled);
  }
  const Name all = out.as(x, dtype, carrier);
  const auto fold = [&](std::string_view op, const Name& y) {
    return reduce(out, op, y, axes, keep_dims);
  };
  Name y;
  if (node.op == Op::mean) {
    y = !out.is_strict() || sym::provably_less(0, count)
            ? fold("ReduceMean", all)
            : out.add("Div", {fold("ReduceSum", all),
                              out.cast(out.sizes().scalar(count), DType::i64, carrier)});
  } else if (node.op == Op::reduce_sum || node.op == Op::reduce_prod) {
    y = fold(node.op == Op::reduce_sum ? "ReduceSum" : "ReduceProd", all);
  } else {
    y = fold(node.op == Op::reduce_max ? "ReduceMax" : "ReduceMin", all);
    if (is_float(dtype) && out.is_strict())
      y = out.add("Sub", {y, fold("ReduceSum", only_nans(out, all, carrier))});
    if (!is_float(dtype) && size_of(dtype) < 4 && !sym::provably_less(0, count)) {
      const Name nothing = out.number(identity_of(combiner_of(node.op), dtype), carrier);
      y = out.add(node.op == Op::reduce_max ? "Max" : "Min", {y, nothing});
    }
  }
  return out.cast(y, carrier, dtype);
}

Name emit_scan(Exporter& out, const Node& node) {
  const std::string_view op = node.op == Op::cumsum ? "CumSum" : "CumProd";
  if (node.op == Op::cumprod) out.need_opset(26, op);
  const DType dtype = node.types[0].dtype;
  const DType carrier = computed_in(dtype);
  const Name x = out.as(node.operands[0], dtype, carrier);
  return out.cast(out.add(op, {x, out.sizes().scalar(node.attributes.axis)}), carrier, dtype);
}

Name emit_ranking(Exporter& out, const Node& node) {
  const Attributes& at = node.attributes;
  const Name keys = sort_keys(out, node.operands[0], node.op == Op::argmin ? -1 : 1);
  const Fields axis = integer("axis", at.axis);
  if (node.op == Op::argsort) {
    return out.draft().add("TopK", {keys, out.sizes().vector({at.size})},
                           axis + integer("largest", at.descending ? 1 : 0), 2)[1];
  }
  return out.add(node.op == Op::argmin ? "ArgMin" : "ArgMax", {keys},
                 axis + integer("keepdims", at.keep_dims ? 1 : 0));
}

}  // namespace supple::onnx

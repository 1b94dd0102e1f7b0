#include "supple/builder.h"

#include <algorithm>

#include "base/counters.h"
#include "driver/compile.h"
#include "ir/parse_fields.h"
#include "ir/print.h"
#include "ir/transplant.h"
#include "ir/verify.h"
#include "ops/indexing.h"

namespace supple::build {

/// A number has no graph until it meets a tensor.
struct Value::Impl {
  std::shared_ptr<Graph> graph;
  supple::Value value;
  Number number;
};

namespace {

using GraphPointer = std::shared_ptr<Graph>;

Value wrap(const GraphPointer& graph, supple::Value value) {
  return Value(std::make_shared<Value::Impl>(Value::Impl{graph, value}));
}

Values wrap(const GraphPointer& graph, const supple::Values& values) {
  Values wrapped;
  for (const supple::Value value : values) wrapped.push_back(wrap(graph, value));
  return wrapped;
}

GraphPointer graph_of(const Values& values) {
  const auto found =
      std::ranges::find_if(values, [](const Value& x) { return bool(x.impl().graph); });
  if (found == values.end()) fail("an op needs a tensor among its operands");
  return found->impl().graph;
}

supple::Values unwrap(const GraphPointer& graph, const Values& values) {
  supple::Values unwrapped;
  for (const Value& value : values) {
    const Value::Impl& impl = value.impl();
    if (impl.graph && impl.graph != graph)
      fail("{} belongs to another function, or to another body", impl.value.type());
    unwrapped.push_back(impl.graph ? impl.value : ops::literal(*graph, impl.number));
  }
  return unwrapped;
}

/// Adds to the graph of `values` what `work` makes of them.
Value lifted(const Values& values, FunctionRef<supple::Value(const supple::Values&)> work) {
  const GraphPointer graph = graph_of(values);
  return wrap(graph, work(unwrap(graph, values)));
}

Expr size_in(Graph& graph, const Size& size) {
  if (const auto* fixed = std::get_if<int64_t>(&size)) return *fixed;
  const auto& text = std::get<std::string>(size);
  return at_place([&] { return "the size " + quote(text); },
                  [&] {
                    Scanner scanner(text);
                    const Expr parsed = FieldParser(scanner, graph).size();
                    if (!scanner.at_end()) scanner.fail_expecting("the end of the size");
                    return parsed;
                  });
}

Shape sizes_in(Graph& graph, const std::vector<Size>& sizes) {
  Shape shape;
  for (const Size& size : sizes) shape.push_back(size_in(graph, size));
  return shape;
}

Region region_of(const Graph& outer, const Body& body, const supple::Values& arguments) {
  const auto region = std::make_shared<Graph>(outer.new_region());
  supple::Values inputs;
  for (const supple::Value argument : arguments)
    inputs.push_back(region->add_input(strformat("a{}", inputs.size()), argument.type()));
  for (const supple::Value result : unwrap(region, body(wrap(region, inputs))))
    region->add_output(default_output_name(region->outputs().size()), result);
  return region;
}

Values with_first(const Value& first, Values rest) {
  rest.insert(rest.begin(), first);
  return rest;
}

}  // namespace

Value::Value(double number) : impl_(std::make_shared<Impl>(Impl{.number = number})) {}
Value::Value(int64_t number) : impl_(std::make_shared<Impl>(Impl{.number = number})) {}

DType Value::dtype() const {
  if (impl_->graph) return impl_->value.dtype();
  return std::holds_alternative<double>(impl_->number) ? DType::f64 : DType::i64;
}

std::vector<Size> Value::shape() const {
  std::vector<Size> sizes;
  for (const Expr size : impl_->graph ? impl_->value.shape() : Shape())
    sizes.push_back(size.is_constant() ? Size(size.constant()) : to_string(size));
  return sizes;
}

Function::Function()
    : anchor_(std::make_shared<Value::Impl>(Value::Impl{std::make_shared<Graph>()})) {}

Value Function::input(const std::string& name, DType dtype, const std::vector<Size>& shape) {
  Graph& graph = *anchor_->graph;
  return wrap(anchor_->graph, graph.add_input(name, {dtype, sizes_in(graph, shape)}));
}

Value Function::constant(const Tensor& tensor) {
  return wrap(anchor_->graph, ops::constant(*anchor_->graph, tensor.clone()));
}

Value Function::size(const Size& size) {
  return wrap(anchor_->graph, ops::size(*anchor_->graph, size_in(*anchor_->graph, size)));
}

Value Function::iota(const Size& count) {
  return wrap(anchor_->graph, ops::iota(*anchor_->graph, size_in(*anchor_->graph, count)));
}

Program Function::compile(const Values& outputs, const Options& options) const {
  if (outputs.empty()) fail("the function has no outputs");
  const supple::Values results = unwrap(anchor_->graph, outputs);
  Transplant copy;
  for (const Input& input : anchor_->graph->inputs()) copy.copy(input);
  Graph graph = copy.finish(*anchor_->graph);
  for (const supple::Value result : results)
    graph.add_output(default_output_name(graph.outputs().size()), copy[result]);
  graph.prune();
  verify(graph);
  ++counters().captures;
  return Program(supple::compile(std::move(graph), Settings(options), "function"));
}

Values apply(std::string_view op, const Values& operands, std::string_view attributes) {
  const std::optional<Op> known = parse_op(op);
  if (!known) fail("there is no op {}", quote(op));
  const GraphPointer graph = graph_of(operands);
  Scanner scanner(attributes);
  FieldParser fields(scanner, *graph);
  AttributeList list(*known);
  for (bool more = !scanner.at_end(); more; more = scanner.accept(",")) list.read(scanner, fields);
  if (!scanner.at_end()) scanner.fail_expecting("a comma");
  return wrap(graph, graph->add(*known, unwrap(graph, operands), list.finish()).results());
}

Value cast(const Value& x, DType dtype) {
  return lifted({x}, [&](const auto& in) { return ops::cast(in[0], dtype); });
}

Value matmul(const Value& lhs, const Value& rhs) {
  return lifted({lhs, rhs}, [&](const auto& in) { return ops::matmul(in[0], in[1]); });
}

Value reduce(std::string_view op, const Value& x, const Axes& axes, bool keep_dims) {
  return apply(op == "mean" ? "mean" : strformat("reduce_{}", op), {x},
               strformat("axes=[{}], keep_dims={}", join(axes), keep_dims))[0];
}

Value reshape(const Value& x, const std::vector<Size>& shape) {
  return lifted({x}, [&](const auto& in) {
    return ops::reshape(
        in[0], ops::completed(in[0], sizes_in(in[0].graph(), shape), element_count(in[0].shape())));
  });
}

Value permute(const Value& x, const Axes& axes) {
  return lifted({x}, [&](const auto& in) { return ops::permute(in[0], axes); });
}

Value slice(const Value& x, int64_t axis, const Size& begin, const Size& end, int64_t step) {
  return lifted({x}, [&](const auto& in) {
    Graph& graph = in[0].graph();
    return ops::slice_between(in[0], axis, size_in(graph, begin), size_in(graph, end), step);
  });
}

Value cat(const Values& pieces, int64_t axis) {
  return lifted(pieces, [&](const auto& in) { return ops::cat(in, axis); });
}

Value take(const Value& x, const Value& index, int64_t axis) {
  return lifted({x, index}, [&](const supple::Values& in) {
    if (in[1].dtype() != DType::boolean)
      return ops::apply(Op::gather, in, {.axis = axis, .wrap = true});
    const supple::Value mask = ops::reshape(in[1], {ops::size_along(in[0], axis)});
    return ops::take(in[0], axis, ops::true_positions(mask));
  });
}

Values branch(const Value& condition, const Body& if_true, const Body& if_false,
              const Values& arguments) {
  const Values given = with_first(condition, arguments);
  const GraphPointer graph = graph_of(given);
  const supple::Values operands = unwrap(graph, given);
  const supple::Values passed(operands.begin() + 1, operands.end());
  std::vector regions = {region_of(*graph, if_true, passed), region_of(*graph, if_false, passed)};
  return wrap(graph, graph->add(Op::if_, operands, {}, std::move(regions)).results());
}

Values loop(const Value& count, const Body& body, const Values& arguments) {
  const GraphPointer graph = graph_of(with_first(count, arguments));
  const Region region = region_of(*graph, body, unwrap(graph, with_first(0, arguments)));
  return wrap(
      graph,
      graph->add(Op::loop, unwrap(graph, with_first(count, arguments)), {}, {region}).results());
}

}  // namespace supple::build

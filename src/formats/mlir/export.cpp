#include "formats/mlir/export.h"

#include "formats/mlir/legalize.h"
#include "formats/mlir/nodes.h"
#include "ir/constant.h"

namespace supple::mlir {
namespace {

using Tensors = std::vector<Ssa>;

std::string names_of(const Tensors& values) {
  return join(values, ", ", [](const Ssa& value) { return value.name; });
}

std::string types_of(const Tensors& values) {
  return join(values, ", ", [](const Ssa& value) { return tensor_type(value.type); });
}

Tensors new_tensors(Writer& out, const std::vector<Type>& types) {
  Tensors values;
  for (const Type& type : types) values.push_back({out.new_name(), type});
  return values;
}

/// Gives each symbol among the tensor's axes that has no value yet the size that it finds there.
void bind_axes(Writer& out, const Ssa& x, const Shape& shape) {
  for (int64_t axis = 0; axis < std::ssize(shape); ++axis) {
    if (shape[axis].kind() == sym::Kind::symbol && !out.is_bound(shape[axis]))
      out.bind(shape[axis],
               out.op("tensor.dim {}, {} : {}", x.name, out.size(axis), tensor_type(x.type)));
  }
}

void bind_value(Writer& out, const Ssa& x, Expr symbol) {
  out.bind(symbol, out.op("arith.index_cast {} : i64 to index", extract(out, x, {})));
}

/// The nodes of one graph or region, with each check as soon as its sizes are known.
class BlockWriter {
 public:
  BlockWriter(Writer& out, const Graph& graph)
      : out_(out), graph_(graph), waiting_(graph.checks()) {}

  Tensors write(std::span<const Ssa> arguments) {
    for (size_t i = 0; i < arguments.size(); ++i) define(graph_.inputs()[i].value, arguments[i]);
    make_checks();
    for (const Node& node : graph_.nodes()) {
      if (is_given(node)) continue;
      const Tensors results = at_place([&] { return place_of(node); }, [&] { return emit(node); });
      for (const Value result : node.results()) define(result, results[result.result()]);
      if (!symbols_bound_by(node).empty()) make_checks();
    }
    Tensors results;
    for (const Output& output : graph_.outputs()) results.push_back(tensor_of(output.value));
    return results;
  }

 private:
  void define(Value value, const Ssa& given) {
    bind_axes(out_, values_[value] = retyped(out_, given, value.type()), value.shape());
  }

  void make_checks() {
    for (const sym::Check& check : std::exchange(waiting_, {})) {
      if (out_.is_bound(check.constraint.lhs) && out_.is_bound(check.constraint.rhs)) {
        out_.require(check.constraint,
                     strformat("{}: it needs {}", check.reason, check.constraint));
      } else {
        waiting_.push_back(check);
      }
    }
  }

  Ssa tensor_of(Value value) {
    if (!value) return {};
    if (!values_.contains(value)) values_[value] = out_.constant(*constant_of(value));
    return values_[value];
  }

  Tensors emit(const Node& node) {
    MlirCall call{out_, node};
    // These write a lone number in place.
    const bool inlines = has_trait(node.op, trait::elementwise);
    for (const Value operand : node.operands)
      call.x.push_back(inlines && single_number(operand) && !has_trait(node.op, trait::divides)
                           ? Ssa{"", operand.type()}
                           : tensor_of(operand));
    if (has_trait(node.op, trait::elementwise)) return {emit_elementwise(call)};
    if (has_trait(node.op, trait::view)) return {emit_view(call)};
    if (has_trait(node.op, trait::generator)) return {emit_generator(call)};
    if (has_trait(node.op, trait::reduction)) return {emit_reduction(call)};
    if (has_trait(node.op, trait::scans)) return {emit_scan(call)};
    if (has_trait(node.op, trait::scatters)) return {emit_scatter(call)};
    switch (node.op) {
      case Op::pad:
      case Op::cat: return {emit_join(call)};
      case Op::gather: return {emit_gather(call)};
      case Op::matmul: return {emit_matmul(call)};
      case Op::conv: return {emit_conv(call)};
      case Op::argsort: return {emit_argsort(call)};
      case Op::if_: return branch(call);
      case Op::loop: return loop(call);
      case Op::read_size:
        bind_value(out_, call.x[0], node.attributes.size);
        out_.line("cf.assert {}, {}",
                  out_.op("arith.cmpi sge, {}, {} : index", out_.size(node.attributes.size),
                          out_.size(0)),
                  string_literal(place_of(node) + ": the size is negative"));
        return call.x;
      default: fail("MLIR has no such op");
    }
  }

  void yield(Tensors values, const Tensors& like) {
    for (size_t i = 0; i < values.size(); ++i) values[i] = retyped(out_, values[i], like[i].type);
    out_.line("scf.yield {} : {}", names_of(values), types_of(values));
  }

  Tensors branch(const MlirCall& call) {
    const Name condition = extract(out_, call.x[0], {});
    Tensors results = new_tensors(out_, call.node.types);
    out_.line("{} = scf.if {} -> ({}) {{", names_of(results), condition, types_of(results));
    for (const Region& region : call.node.regions) {
      out_.nested(
          [&] { yield(BlockWriter(out_, *region).write(std::span(call.x).subspan(1)), results); });
      out_.line(&region == call.node.regions.data() ? "}} else {{" : "}}");
    }
    return results;
  }

  /// The state is the turn, whether to go on, the carried values and the pieces joined so far.
  Tensors loop(const MlirCall& call) {
    const Graph& body = *call.node.regions[0];
    const int64_t joined_count = call.node.attributes.size.constant();
    const int64_t carried = std::ssize(call.node.types) - joined_count;
    const Name count = extract(out_, call.x[0], {});
    Tensors starts = {out_.constant(supple::tensor_of(int64_t{0}, DType::i64)),
                      out_.constant(supple::tensor_of(int64_t{1}, DType::boolean))};
    for (int64_t i = 1; i <= carried; ++i)
      starts.push_back(retyped(out_, call.x[i], body.inputs()[i].value.type()));
    for (const Ssa& head : std::span(call.x).last(joined_count)) {
      Type growing = head.type;
      growing.shape[0] = body.new_symbol();
      starts.push_back(retyped(out_, head, growing));
    }
    const auto renamed = [&] {
      Tensors state = starts;
      for (Ssa& value : state) value.name = out_.new_name();
      return state;
    };
    const Tensors results = renamed();
    const Tensors tested = renamed();
    const std::string bindings = join(first_axes(std::ssize(starts)), ", ", [&](int64_t i) {
      return tested[i].name + " = " + starts[i].name;
    });
    out_.line("{0} = scf.while ({1}) : ({2}) -> ({2}) {{", names_of(results), bindings,
              types_of(starts));
    out_.nested([&] {
      const Name has_turns =
          out_.op("arith.cmpi slt, {}, {} : i64", extract(out_, tested[0], {}), count);
      const Name goes_on =
          out_.op("arith.andi {}, {} : i1", has_turns, extract(out_, tested[1], {}));
      out_.line("scf.condition({}) {} : {}", goes_on, names_of(tested), types_of(tested));
    });
    const Tensors state = renamed();
    out_.line("}} do {{");
    out_.line("^bb0({}):", join(state, ", ", typed));
    out_.nested([&] { yield(turn(call, state, carried), state); });
    out_.line("}}");
    return {results.begin() + 2, results.end()};
  }

  Tensors turn(const MlirCall& call, const Tensors& state, int64_t carried) {
    const Graph& body = *call.node.regions[0];
    Tensors arguments = {state[0]};
    for (int64_t i = 1; i < std::ssize(body.inputs()); ++i)
      arguments.push_back(i <= carried ? state[1 + i] : call.x[i]);
    Tensors next = BlockWriter(out_, body).write(arguments);
    next.insert(next.begin(), tabulate(out_, state[0].type, {{state[0], {}}}, [&](const Names& x) {
                  return out_.op("arith.addi {}, {} : i64", x[0],
                                 out_.number(int64_t{1}, DType::i64));
                }));
    for (size_t i = 2 + carried; i < state.size(); ++i) {
      bind_axes(out_, state[i], state[i].type.shape);
      const Expr length = state[i].type.shape[0];
      Type longer = state[i].type;
      longer.shape[0] = length + next[i].type.shape[0];
      next[i] = insert(out_, next[i], insert(out_, state[i], empty(out_, longer), 0, 0), 0, length);
    }
    return next;
  }

  Writer& out_;
  const Graph& graph_;
  std::vector<sym::Check> waiting_;
  std::unordered_map<Value, Ssa> values_;
};

/// Binds the inputs' sizes, and asserts that each axis is what the signature declares.
void read_inputs(Writer& out, const Graph& graph, const Tensors& arguments) {
  std::vector<sym::Check> checks;
  for (size_t i = 0; i < arguments.size(); ++i) {
    const Input& input = graph.inputs()[i];
    if (input.symbol) bind_value(out, arguments[i], *input.symbol);
    for (size_t axis = 0; axis < input.declared.shape.size(); ++axis) {
      const Expr size = input.declared.shape[axis];
      if (size.is_constant()) continue;
      const Name found =
          out.op("tensor.dim {}, {} : {}", arguments[i].name, out.size(static_cast<int64_t>(axis)),
                 tensor_type(arguments[i].type));
      if (size.kind() == sym::Kind::symbol && !out.is_bound(size)) {
        out.bind(size, found);
        continue;
      }
      const Expr measured = graph.new_symbol();
      out.bind(measured, found);
      checks.push_back({{sym::Relation::equal, measured, size},
                        strformat("input {} should be {}", quote(input.name), input.declared)});
    }
  }
  for (const auto& [constraint, reason] : checks) out.require(constraint, reason);
}

}  // namespace

std::string export_module(const Graph& source) {
  const Graph graph = legalize(source);
  Writer out;
  Tensors arguments;
  const auto named = [](const Type& type, const std::string& name) {
    return strformat("{} {{supple.name = {}}}", tensor_type(type), string_literal(name));
  };
  const std::string inputs = join(graph.inputs(), ", ", [&](const Input& input) {
    const Ssa& argument = arguments.emplace_back(out.new_name(), input.value.type());
    return argument.name + ": " + named(argument.type, input.name);
  });
  const std::string outputs = join(graph.outputs(), ", ", [&](const Output& output) {
    return at_place([&] { return "output " + quote(output.name); },
                    [&] { return named(output.value.type(), output.name); });
  });
  out.line("func.func @main({}) -> ({}) {{", inputs, outputs);
  out.nested([&] {
    read_inputs(out, graph, arguments);
    const Tensors results = BlockWriter(out, graph).write(arguments);
    out.line("return {} : {}", names_of(results), types_of(results));
  });
  out.line("}}");
  return out.text();
}

}  // namespace supple::mlir

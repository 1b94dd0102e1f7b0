#include "formats/aten/nodes.h"

#include <algorithm>

#include "sym/prove.h"

namespace supple::aten {
namespace {

using Kind = Argument::Kind;
using Result = Conversion::Result;

/// Whether the node only computes numbers from sizes. Its readers are given the formula.
bool is_size_arithmetic(const NodeSpec& node) {
  constexpr std::array prefixes = {"_operator.", "aten.sym_", "torch.sym_",
                                   "math.",      "builtins.", "torch._sym"};
  return std::ranges::any_of(prefixes,
                             [&](auto prefix) { return node.target.starts_with(prefix); });
}

/// Calls `visit` on the argument, or on each item if it is a list.
void for_each_item(const Argument& argument, FunctionRef<void(const Argument&)> visit) {
  if (argument.kind != Kind::list) visit(argument);
  for (const Argument& item : argument.items) for_each_item(item, visit);
}

}  // namespace

void NodeImporter::add_all() {
  std::map<std::string, int> lacking;
  for (const NodeSpec& node : scope_.spec.nodes) {
    if (!options_.host && !is_size_arithmetic(node) && !is_control_flow(node) &&
        !is_native(node.target)) {
      ++lacking[node.target];
    }
  }
  if (!lacking.empty()) {
    fail("unsupported ops: {}. Exporting after `run_decompositions()` may remove them",
         join(lacking, ", ", [](const auto& entry) {
           return strformat("{} ({} {})", entry.first, entry.second,
                            entry.second == 1 ? "node" : "nodes");
         }));
  }
  for (const NodeSpec& node : scope_.spec.nodes) {
    if (is_size_arithmetic(node)) continue;
    const std::string place = node.origin.empty() ? node.target : node.origin + ": " + node.target;
    scope_.graph.set_origin(place);
    at_place([&] { return place; }, [&] { add(node); });
  }
}

void NodeImporter::add(const NodeSpec& node) {
  try {
    convert(node);
  } catch (const Unsupported& unsupported) {
    if (!options_.host || is_control_flow(node))
      fail("this form is not supported: {}", unsupported.reason);
    call_host(node);
  }
}

void NodeImporter::convert(const NodeSpec& node) {
  Conversion conversion = find_conversion(node.target);
  if (node.needs_host || (conversion.converter == nullptr && !is_control_flow(node)))
    throw Unsupported{"Supple lacks the op"};
  AtenCall call(scope_, node);
  Values values;
  if (conversion.converter != nullptr) {
    values = (*conversion.converter)(call);
    call.expect_all_read();
  } else {
    values = convert_control_flow(node);
  }
  if (values.size() < node.results.size()) throw Unsupported{"it has more results than we give"};

  const auto out = std::ranges::find(node.arguments, "out", &NamedArgument::name);
  const Argument* written =
      out != node.arguments.end() && out->value.kind == Kind::tensor && node.target.ends_with("out")
          ? &out->value
          : nullptr;
  if (conversion.result == Result::in_place) written = &node.arguments.at(0).value;
  if (written != nullptr && !values.empty()) {
    const Value before = scope_.value(*written);
    values[0] = ops::cast(values[0], before.dtype());
    // An `out` tensor of another shape is given new memory.
    if (!node.results.empty() &&
        scope_.meta(written->text).sizes != scope_.meta(node.results[0].text).sizes) {
      written = nullptr;
    } else {
      values[0] = ops::broadcast(values[0], before.shape());
    }
  }
  for (size_t i = 0; i < node.results.size(); ++i) expect_recorded_type(node.results[i], values[i]);

  for (const auto& [name, update] : call.updates()) scope_.memory.write(name, update);
  if (written != nullptr && !values.empty()) scope_.memory.write(written->text, values[0]);
  for (size_t i = 0; i < node.results.size(); ++i) {
    if (written != nullptr) {
      scope_.memory.define_view(node.results[i].text, written->text, scope_.value(*written));
    } else {
      define(node, node.results[i], values[i], conversion.result);
    }
  }
  if (conversion.follows_operands && options_.keep_layouts && written == nullptr)
    follow_layout(node, values[0]);
}

/// PyTorch's fake tensors give some elementwise results other strides than its kernels do.
void NodeImporter::follow_layout(const NodeSpec& node, Value result) {
  for (const auto& [name, argument] : node.arguments) {
    if (argument.kind != Kind::tensor || scope_.value(argument).rank() < 2) continue;
    const bool is_whole =
        std::ranges::equal(scope_.value(argument).shape(), result.shape(), sym::provably_equal);
    if (const std::optional<Axes> order = is_whole ? scope_.layout(argument.text) : std::nullopt)
      scope_.layouts[node.results.at(0).text] = *order;
    return;
  }
}

void NodeImporter::expect_recorded_type(const Argument& result, Value& value) {
  if (result.kind != Kind::tensor) return;
  const TensorMeta& meta = scope_.meta(result.text);
  if (!value || !meta.dtype) throw Unsupported{"it has a result that we cannot give"};
  if (value.type().is_scalar()) value = ops::cast(value, *meta.dtype);
  if (value.dtype() != meta.dtype || value.shape().size() != meta.sizes.size()) {
    throw Unsupported{strformat("we would give {}, where PyTorch gives {} of rank {}", value.type(),
                                *meta.dtype, meta.sizes.size())};
  }
}

/// Later arguments were computed from the recorded sizes, so ours must be the same in each call.
void NodeImporter::match_recorded_sizes(const Argument& result, Value value) {
  const std::vector<Formula>& sizes = scope_.meta(result.text).sizes;
  for (size_t axis = 0; axis < sizes.size(); ++axis) {
    if (!scope_.symbols.knows(sizes[axis])) {
      scope_.symbols.bind(sizes[axis], value.shape()[axis]);
    } else if (const std::optional<Expr> recorded = scope_.symbols.exact(sizes[axis])) {
      scope_.graph.require({sym::Relation::equal, value.shape()[axis], *recorded}, [&] {
        return strformat("the model was captured for other sizes of axis {}", axis);
      });
    }
  }
}

void NodeImporter::define(const NodeSpec& node, const Argument& result, Value value, Result kind) {
  if (result.kind == Kind::number && !scope_.symbols.knows(result.number))
    scope_.symbols.bind(result.number, value);
  if (result.kind != Kind::tensor) return;
  match_recorded_sizes(result, value);
  const TensorMeta& meta = scope_.meta(result.text);
  if (kind != Result::view && kind != Result::maybe_view)
    return scope_.memory.define(result.text, value, &meta);
  const std::string& parent = node.arguments.at(0).value.text;
  if (kind == Result::view) return scope_.memory.define_view(result.text, parent, value);

  const Value source = scope_.memory.read(parent);
  const bool is_derived =
      value == source || (value.op() == Op::reshape && value.operand(0) == source);
  const auto is_row_major = [&](const TensorMeta& tensor) {
    return dense_order(tensor, scope_.symbols) == first_axes(std::ssize(tensor.sizes));
  };
  const TensorMeta& before = scope_.meta(parent);
  if (is_derived && ((is_row_major(before) && is_row_major(meta)) ||
                     (value == source && before.strides == meta.strides))) {
    scope_.memory.define_view(result.text, parent, value);
  } else if (value.op() == Op::cast || value.op() == Op::copy || value == source) {
    scope_.memory.define(result.text, value, &meta);
  } else {
    scope_.memory.define_twin(result.text, parent, value, &meta);
  }
}

void NodeImporter::call_host(const NodeSpec& node) {
  Values operands;
  std::vector<std::string> written;
  for (const NamedArgument& argument : node.arguments) {
    for_each_item(argument.value, [&](const Argument& item) {
      if (item.kind != Kind::tensor && (item.kind != Kind::number || item.text.empty())) return;
      operands.push_back(scope_.value(item));
      if (std::ranges::count(node.writes, argument.name) > 0) written.push_back(item.text);
    });
  }

  Attributes attributes{
      .host = std::make_shared<HostFunction>(HostFunction{node.target, options_.host(node)})};
  for (const Argument& result : node.results) {
    if (result.kind == Kind::number)
      attributes.results.push_back(scalar_type(result.dtype.value_or(DType::i64)));
    if (result.kind != Kind::tensor) continue;
    const TensorMeta& meta = scope_.meta(result.text);
    if (!meta.dtype) fail("its result's dtype or layout is not supported");
    Type& type = attributes.results.emplace_back(Type{.dtype = *meta.dtype});
    for (const Formula& size : meta.sizes) {
      if (!scope_.symbols.knows(size)) scope_.symbols.bind(size, scope_.graph.new_symbol());
      type.shape.push_back(scope_.symbols.size(size));
    }
  }
  for (const std::string& name : written)
    attributes.results.push_back(scope_.memory.read(name).type());
  const Values values = scope_.graph.add(Op::host_call, operands, attributes).results();
  if (std::ranges::count(host_ops_, node.target) == 0) host_ops_.push_back(node.target);

  auto next = values.end() - std::ssize(written);
  for (const std::string& name : written) scope_.memory.write(name, *next++);
  next = values.begin();
  for (const Argument& result : node.results) {
    if (result.kind == Kind::tensor && node.may_alias) {
      scope_.memory.define_twin(result.text, node.arguments.at(0).value.text, *next++,
                                &scope_.meta(result.text));
    } else if (result.kind == Kind::tensor || result.kind == Kind::number) {
      define(node, result, *next++, Result::fresh);
    }
  }
}

}  // namespace supple::aten

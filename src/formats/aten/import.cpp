#include "formats/aten/import.h"

#include <algorithm>

#include "formats/aten/nodes.h"
#include "ir/print.h"
#include "ir/rewrite.h"
#include "sym/context.h"

namespace supple::aten {
namespace {

using Kind = Argument::Kind;
using sym::Relation;

class Importer {
 public:
  Importer(const Model& model, const ImportOptions& options)
      : model_(model),
        options_(options),
        scope_{result_.graph, model.graph, Symbols(result_.graph)} {}

  Imported run() {
    for (const Argument& input : model_.graph.inputs)
      at("input " + quote(input.text), [&] { add_input(input); });
    settle_sizes();
    require_ranges();
    require_guards();
    NodeImporter(scope_, options_, result_.host_ops).add_all();
    for (const Argument& output : model_.graph.outputs) at("output", [&] { add_output(output); });
    for (const auto& [name, value] : inputs_) {
      if (const Value now = scope_.memory.read(name); now != value) {
        result_.changed_inputs.push_back(name);
        scope_.graph.add_output(name, now);
      }
    }
    result_.storage_use = scope_.storage_use;
    result_.graph = rebuild(result_.graph);
    return std::move(result_);
  }

 private:
  void at(const std::string& place, FunctionRef<void()> work) {
    scope_.graph.set_origin(place);
    at_place([&] { return place; }, work);
  }

  [[nodiscard]] std::string unused_name(std::string name) const {
    const auto is_input = [&] {
      return std::ranges::count(model_.graph.inputs, name, &Argument::text) > 0;
    };
    while (scope_.graph.sizes().has_symbol(name) || is_input()) name += '_';
    return name;
  }

  /// Notes that a size of an input is `formula`. A compound one waits until all inputs are seen.
  void note_size(const Formula& formula, Expr size, const std::string& input) {
    if (formula.kind == Formula::Kind::symbol && !scope_.symbols.knows(formula)) {
      scope_.symbols.bind(formula, size);
    } else {
      pending_.push_back({&formula, size, input});
    }
  }

  void add_input(const Argument& input) {
    Graph& graph = scope_.graph;
    if (input.kind == Kind::number && !input.text.empty()) {
      const DType dtype = input.dtype.value_or(DType::i64);
      const Value scalar = graph.add_input(input.text, scalar_type(dtype));
      result_.input_devices.emplace_back();
      if (dtype == DType::i64)
        return note_size(input.number, graph.sizes().symbol(input.text), input.text);
      if (!scope_.symbols.knows(input.number)) scope_.symbols.bind(input.number, scalar);
      return;
    }
    // Any other argument was fixed when the graph was captured.
    if (input.kind != Kind::tensor) return;
    const TensorMeta& meta = scope_.meta(input.text);
    Value value;
    if (const auto stored = options_.constants.find(input.text);
        stored != options_.constants.end()) {
      value = ops::constant(graph, stored->second);
    } else {
      if (!meta.dtype) fail("its dtype or its layout is not supported");
      Type type{.dtype = *meta.dtype};
      for (const Formula& size : meta.sizes)
        type.shape.push_back(input_size(size, input.text, type));
      value = graph.add_input(input.text, std::move(type));
      result_.input_devices.push_back(meta.device);
    }
    scope_.memory.define_input(input.text, value, meta);
    inputs_.emplace_back(input.text, value);
  }

  Expr input_size(const Formula& size, const std::string& input, const Type& so_far) {
    if (size.kind != Formula::Kind::call && scope_.symbols.knows(size)) {
      const Expr known = scope_.symbols.size(size);
      if (known.is_constant() || known.range().low >= 0) return known;
    }
    const Expr symbol =
        scope_.graph.sizes().symbol(unused_name(strformat("{}_{}", input, so_far.rank())));
    note_size(size, symbol, input);
    return symbol;
  }

  void settle_sizes() {
    for (const auto& [formula, size, input] : pending_) {
      at("input " + quote(input), [&, &formula = *formula, size = size] {
        if (!scope_.symbols.knows(formula)) return scope_.symbols.bind(formula, size);
        scope_.graph.require({Relation::equal, size, scope_.symbols.size(formula)},
                             [] { return "the model relates this size to others"; });
      });
    }
  }

  void require_ranges() {
    scope_.graph.set_origin("");
    const auto reason = [] { return "the model was exported for a range of sizes"; };
    for (const auto& [name, range] : model_.ranges) {
      const Formula symbol{Formula::Kind::symbol, name};
      const auto size = scope_.symbols.knows(symbol) ? scope_.symbols.exact(symbol) : std::nullopt;
      if (!size) continue;
      // PyTorch supposes that sizes are at least 2, yet lets its own programs take 0 and 1.
      if (range.low > 2) scope_.graph.require({Relation::at_most, range.low, *size}, reason);
      if (range.high != sym::Range::highest)
        scope_.graph.require({Relation::at_most, *size, range.high}, reason);
    }
  }

  void require_guards() {
    for (const Guard& guard : model_.guards) {
      // What no input's size tells is a stride or an offset, and a program takes any layout.
      if (!scope_.symbols.knows(guard.condition)) continue;
      at_place([&] { return "the guard " + quote(guard.code); },
               [&] {
                 scope_.symbols.require(
                     guard.condition, "the model was exported for " + without_controls(guard.code));
               });
    }
  }

  void add_output(const Argument& output) {
    if (output.kind == Kind::none) return;
    if (output.kind != Kind::tensor && output.kind != Kind::number)
      fail("only tensors and numbers are supported");
    Value value = scope_.value(output);
    Axes order = first_axes(value.rank());
    if (options_.keep_layouts && output.kind == Kind::tensor) {
      order = scope_.layout(output.text).value_or(order);
      value = ops::permute(value, order);
    }
    scope_.graph.add_output(default_output_name(result_.layouts.size()), value);
    result_.layouts.push_back(std::move(order));
    result_.output_devices.push_back(output.kind == Kind::tensor ? scope_.meta(output.text).device
                                                                 : Device());
  }

  struct PendingSize {
    const Formula* formula;
    Expr size;
    std::string input;
  };

  const Model& model_;
  const ImportOptions& options_;
  Imported result_;
  Scope scope_;
  std::vector<PendingSize> pending_;
  std::vector<std::pair<std::string, Value>> inputs_;
};

}  // namespace

Imported import_model(const Model& model, const ImportOptions& options) {
  Imported imported = Importer(model, options).run();
  imported.weights.insert(model.weight_parts.begin(), model.weight_parts.end());
  for (const NodeSpec& node : model.graph.nodes) {
    for (const auto& [name, value] : node.arguments) {
      if (name == "running_mean" || name == "running_var") imported.weights.insert(value.text);
    }
  }
  for (const auto& [name, meta] : model.graph.tensors) {
    if (meta.device.is_gpu()) imported.gpus.insert(meta.device.ordinal);
  }
  const std::vector<Input>& inputs = imported.graph.inputs();
  for (const FixedLayout& layout : model.fixed_layouts) {
    const auto input = std::ranges::find(inputs, layout.input, &Input::name);
    if (input != inputs.end()) imported.fixed_layouts[input - inputs.begin()] = layout;
  }
  return imported;
}

bool is_native(std::string_view target) { return find_conversion(target).converter != nullptr; }

}  // namespace supple::aten

#include "ir/interpreter.h"

#include <algorithm>
#include <unordered_map>

#include "base/interrupt.h"
#include "base/join_rows.h"
#include "base/number.h"
#include "ir/reference.h"

namespace supple {
namespace {

using Tensors = std::vector<Tensor>;

bool is_true(const Tensor& condition) { return as_real(element_at(condition, 0)) != 0; }

class Interpreter {
 public:
  /// Gives each symbol its value, and tests the inputs against their declared types.
  void bind(const Graph& graph, const Tensors& inputs) {
    if (inputs.size() != graph.inputs().size()) {
      fail("the graph takes {} inputs, not {}", graph.inputs().size(), inputs.size());
    }
    const auto expect = [&](bool fits, size_t i) {
      const Input& input = graph.inputs()[i];
      if (!fits)
        fail("input {} should be {}, not {}", quote(input.name), input.declared, inputs[i]);
    };
    for (size_t i = 0; i < inputs.size(); ++i) {
      const Input& input = graph.inputs()[i];
      const Shape& shape = input.declared.shape;
      expect(inputs[i].dtype() == input.declared.dtype && inputs[i].rank() == shape.size(), i);
      if (input.symbol) symbols_[*input.symbol] = std::get<int64_t>(element_at(inputs[i], 0));
      for (size_t axis = 0; axis < shape.size(); ++axis) {
        symbols_.try_emplace(shape[axis], inputs[i].shape()[axis]);
      }
    }
    for (size_t i = 0; i < inputs.size(); ++i) {
      const auto size_of = [&](Expr size) { return evaluate(size); };
      expect(std::ranges::equal(graph.inputs()[i].declared.shape, inputs[i].shape(), {}, size_of),
             i);
    }
  }

  Tensors run(const Graph& graph, const Tensors& inputs) {
    for (const Node& node : graph.nodes()) {
      // A loop's body binds it anew in each turn.
      if (node.op == Op::read_size) symbols_.erase(node.attributes.size);
    }
    for (size_t i = 0; i < inputs.size() && graph.is_region(); ++i)
      measure(graph.inputs()[i].declared, inputs[i]);
    test_checks(graph);
    // A node's entry holds its results, or the items of its one result if that is a list.
    std::vector<Tensors> computed(graph.nodes().size());
    const auto append = [&](Tensors& to, Value value) {
      const Tensors& from = computed[value.node().position];
      if (value.type().is_list()) {
        to.insert(to.end(), from.begin(), from.end());
      } else {
        to.push_back(from[value.result()]);
      }
    };
    for (size_t i = 0; i < inputs.size(); ++i) {
      computed[graph.inputs()[i].value.node().position] = {inputs[i]};
    }
    for (const Node& node : graph.nodes()) {
      if (node.op == Op::input) continue;
      Tensors operands;
      for (const Value operand : node.operands) {
        if (operand) append(operands, operand);
        if (!operand) operands.emplace_back();
      }
      computed[node.position] = at_place([&] { return place_of(node); },
                                         [&] { return run_node(node, std::move(operands)); });
      for (size_t i = 0; i < node.attributes.results.size(); ++i)
        measure(node.types[i], computed[node.position][i]);
      if (!symbols_bound_by(node).empty()) test_checks(graph);
    }
    Tensors outputs;
    for (const Output& output : graph.outputs()) append(outputs, output.value);
    return outputs;
  }

 private:
  void measure(const Type& type, const Tensor& tensor) {
    for (size_t axis = 0; axis < tensor.rank(); ++axis) {
      if (type.shape[axis].kind() == sym::Kind::symbol)
        symbols_[type.shape[axis]] = tensor.shape()[axis];
    }
  }

  /// Tests those whose sizes are known by now.
  void test_checks(const Graph& graph) const {
    const auto is_known = [&](Expr size) {
      return std::ranges::all_of(sym::symbols_in(size),
                                 [&](Expr symbol) { return symbols_.contains(symbol); });
    };
    for (const sym::Check& check : graph.checks()) {
      const auto [relation, lhs, rhs] = check.constraint;
      if (is_known(lhs) && is_known(rhs) && !sym::holds(relation, evaluate(lhs), evaluate(rhs)))
        sym::fail_check(check, [&](Expr symbol) { return evaluate(symbol); });
    }
  }

  [[nodiscard]] int64_t evaluate(Expr size) const {
    return sym::substitute(size, [&](Expr symbol) { return Expr(symbols_.at(symbol)); }).constant();
  }

  Tensors run_node(const Node& node, Tensors operands) {
    const auto size_of = [&](Expr size) { return evaluate(size); };
    const reference::ReferenceCall call{node, operands, size_of};
    switch (node.op) {
      case Op::split:
      case Op::unbind: return cut(call);
      case Op::item: return {operands[evaluate(node.attributes.start)]};
      case Op::unpack: return operands;
      case Op::read_size: {
        const auto size = std::get<int64_t>(element_at(operands[0], 0));
        if (size < 0) fail("the size {} is negative", size);
        symbols_[node.attributes.size] = size;
        return {operands[0]};
      }
      case Op::seed:
      case Op::next_seed:
      case Op::host_call: fail("the interpreter cannot run it");
      case Op::if_:
        return run(*node.regions[is_true(operands[0]) ? 0 : 1],
                   {operands.begin() + 1, operands.end()});
      case Op::loop: return run_loop(node, std::move(operands));
      default: return {reference::compute(call)};
    }
  }

  static Tensors cut(const reference::ReferenceCall& call) {
    const Tensor& x = call.operands[0];
    const Type& list = call.node.types[0];
    const int64_t axis = call.node.attributes.axis;
    const bool unbinds = call.node.op == Op::unbind;
    const int64_t step = unbinds ? 1 : call.evaluate(call.node.attributes.size);
    Tensors items;
    for (int64_t i = 0; i < call.evaluate(list.length); ++i) {
      const int64_t size = std::min(step, x.shape()[axis] - i * step);
      const Tensor piece = reference::slice(x, axis, i * step, size);
      items.push_back(unbinds ? reference::reshape(piece, call.dims(list.shape)) : piece);
    }
    return items;
  }

  /// `state` is the count and then the arguments; the iteration takes the count's place.
  Tensors run_loop(const Node& node, Tensors state) {
    const auto count = std::get<int64_t>(element_at(state[0], 0));
    std::vector<Tensors> pieces(node.attributes.size.constant());
    const int64_t carried = std::ssize(node.types) - std::ssize(pieces);
    for (Tensors& list : pieces | std::views::reverse) {
      list = {state.back()};
      state.pop_back();
    }
    for (int64_t iteration = 0; iteration < count; ++iteration) {
      check_interrupt();
      state[0] = tensor_of(iteration, DType::i64);
      const Tensors made = run(*node.regions[0], state);
      std::copy_n(made.begin(), 1 + carried, state.begin());
      for (size_t i = 0; i < pieces.size(); ++i) pieces[i].push_back(made[1 + carried + i]);
      if (!is_true(state[0])) break;
    }
    Tensors results(state.begin() + 1, state.begin() + 1 + carried);
    for (const Tensors& list : pieces) results.push_back(join_rows(list));
    return results;
  }

  std::unordered_map<Expr, int64_t> symbols_;
};

}  // namespace

std::vector<Tensor> interpret(const Graph& graph, const std::vector<Tensor>& inputs) {
  Interpreter interpreter;
  interpreter.bind(graph, inputs);
  Tensors outputs = interpreter.run(graph, inputs);
  for (Tensor& output : outputs) output = output.dense();
  return outputs;
}

Tensor interpret_node(const Node& node, const std::vector<Tensor>& operands) {
  const auto size_of = [](Expr size) { return size.constant(); };
  return reference::compute({node, operands, size_of});
}

}  // namespace supple

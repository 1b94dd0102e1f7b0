// ATen's recurrent layers and cells, and the two loops that captures write them with.
#include <algorithm>

#include "formats/aten/call.h"
#include "ops/regions.h"

namespace supple::aten {
namespace {

using namespace ops;

enum class Kind : std::uint8_t { lstm, gru, rnn_tanh, rnn_relu };

/// The weights on one side of a cell, that of its input or of its state.
struct Affine {
  Value weight;
  Value bias;

  Value operator()(Value x) const {
    const Value product = matmul(widen(x), transpose(widen(weight)));
    return bias ? product + widen(bias) : product;
  }
};

struct Cell {
  Kind kind;
  Affine recurrent;
  Value projection;

  /// The next states: the hidden one, and for an LSTM its memory. `driven` is the input's part of
  /// the gates.
  [[nodiscard]] Values step(Value driven, const Values& states) const {
    const Value echo = recurrent(states[0]);
    if (kind == Kind::rnn_tanh) return {tanh(driven + echo)};
    if (kind == Kind::rnn_relu) return {apply(Op::relu, {driven + echo})};
    const Expr width = size_along(states.back(), -1);
    const auto part = [&](Value x, int64_t gate) { return slice(x, -1, width * gate, width); };
    const auto sum = [&](int64_t gate) { return part(driven, gate) + part(echo, gate); };
    if (kind == Kind::gru) {
      const Value candidate = tanh(part(driven, 2) + sigmoid(sum(0)) * part(echo, 2));
      return {(states[0] - candidate) * sigmoid(sum(1)) + candidate};
    }
    const Value memory = sigmoid(sum(1)) * states[1] + sigmoid(sum(0)) * tanh(sum(2));
    const Value hidden = sigmoid(sum(3)) * tanh(memory);
    return {projection ? Affine{projection}(hidden) : hidden, memory};
  }

  /// Each state after every step. Where `running` is given and false, a row keeps its states.
  [[nodiscard]] Values run(Value driven, const Values& starts, Value running = {}) const {
    LoopBuilder loop(driven.graph(), starts);
    const auto now = [&](Value steps) { return take(loop[steps], 0, loop.iteration()); };
    const Cell inside{kind, {loop[recurrent.weight], loop[recurrent.bias]}, loop[projection]};
    Values next = inside.step(now(driven), loop.carried());
    for (size_t i = 0; running && i < next.size(); ++i)
      next[i] = where(now(running), next[i], loop.carried()[i]);
    const Values results = loop.repeat(size_along(driven, 0), next, next);
    return {results.begin() + std::ssize(next), results.end()};
  }
};

Values widened(Values values, size_t count) {
  if (values.size() != count || std::ranges::count(values, Value()) > 0)
    fail("it needs {} tensors as its state", count);
  for (Value& value : values) value = widen(value);
  return values;
}

Values rounded(Values values, DType dtype) {
  for (Value& value : values) value = cast(value, dtype);
  return values;
}

Values given_states(AtenCall& call, Kind kind) {
  return kind == Kind::lstm ? widened(call.values("hx"), 2) : widened({call.value("hx")}, 1);
}

Converter one_step(Kind kind) {
  return [kind](AtenCall& call) {
    const Cell cell{kind, {call.value("w_hh"), call.optional("b_hh")}};
    const Value driven = Affine{call.value("w_ih"), call.optional("b_ih")}(call.input());
    return rounded(cell.step(driven, given_states(call, kind)), call.input().dtype());
  };
}

Values run_layers(AtenCall& call, Kind kind) {
  if (call.has("batch_sizes")) throw Unsupported{"its sequences are packed"};
  const int64_t layers = call.integer("num_layers");
  const bool drops = call.real("dropout") != 0 && layers > 1;
  if (call.flag("train") && drops) throw Unsupported{"it has dropout between its layers"};
  const int64_t directions = call.flag("bidirectional") ? 2 : 1;
  const bool has_biases = call.flag("has_biases");
  const Values weights = call.values("params");
  const int64_t plain_count = has_biases ? 4 : 2;
  const int64_t count = layers > 0 ? std::ssize(weights) / directions / layers : 0;
  const bool projects = kind == Kind::lstm && count == plain_count + 1;
  if ((count != plain_count && !projects) || count * layers * directions != std::ssize(weights) ||
      std::ranges::count(weights, Value()) > 0)
    fail("{} weights do not make {} layers", weights.size(), layers);

  const Axes order = call.flag("batch_first") ? Axes{1, 0, 2} : Axes{0, 1, 2};
  const Values starts = given_states(call, kind);
  Value x = permute(call.input(), order);
  const Expr length = size_along(x, 0);
  require(x, 1, sym::Relation::at_most, length, "a recurrent layer needs at least one step");
  std::vector<Values> ends(starts.size());
  for (int64_t layer = 0; layer < layers; ++layer) {
    Values outputs;
    for (int64_t direction = 0; direction < directions; ++direction) {
      const int64_t number = layer * directions + direction;
      const auto weight = [&](int64_t i, bool exists = true) {
        return exists ? weights[number * count + i] : Value();
      };
      const auto directed = [&](Value steps) { return direction == 0 ? steps : flip(steps, 0); };
      Values own_starts;
      for (const Value start : starts) own_starts.push_back(select(start, 0, number));
      const Cell cell{kind, {weight(1), weight(3, has_biases)}, weight(count - 1, projects)};
      const Values states =
          cell.run(directed(Affine{weight(0), weight(2, has_biases)}(x)), own_starts);
      outputs.push_back(directed(states[0]));
      for (size_t i = 0; i < states.size(); ++i)
        ends[i].push_back(select(states[i], 0, length - 1));
    }
    x = cat(outputs, 2);
  }
  Values results = {permute(x, order)};
  for (const Values& states : ends) results.push_back(stack(states, 0));
  return rounded(std::move(results), call.input().dtype());
}

Converter all_layers(Kind kind) {
  return [kind](AtenCall& call) { return run_layers(call, kind); };
}

// python/supple/_torch/recurrence.py defines the next two.

Values recurrence(AtenCall& call) {
  static const std::map<std::string, Kind> kinds = {{"lstm", Kind::lstm},
                                                    {"gru", Kind::gru},
                                                    {"rnn_tanh", Kind::rnn_tanh},
                                                    {"rnn_relu", Kind::rnn_relu}};
  const auto found = kinds.find(call.text("kind"));
  if (found == kinds.end()) fail("there is no cell {}", quote(call.text("kind")));
  const Kind kind = found->second;
  const Cell cell{kind, {call.value("weight"), call.optional("bias")}, call.optional("projection")};
  const Values starts = widened(call.values("starts"), kind == Kind::lstm ? 2 : 1);
  return rounded(cell.run(widen(call.input()), starts, call.optional("running")),
                 call.input().dtype());
}

Values recurrence_backward(AtenCall& call) {
  const Values given = call.values("gradients");
  const bool has_memory = given.size() > 1;
  const Values gradients = widened(given, has_memory ? 2 : 1);
  const Expr length = size_along(gradients[0], 0);
  Values starts;
  for (const Value steps : gradients)
    starts.push_back(full(steps, {size_along(steps, 1), size_along(steps, 2)}, 0));
  LoopBuilder loop(call.graph(), starts);
  const Value time = size(loop.graph(), length - 1) - loop.iteration();
  const auto now = [&](Value steps) { return widen(take(loop[steps], 0, time)); };
  const auto through = [&](Value x, AtenCall::Name weight) {
    return matmul(x, widen(loop[call.value(weight)]));
  };

  Values totals = {now(gradients[0]) + loop.carried()[0]};
  const Value inner = call.has("projection") ? through(totals[0], "projection") : totals[0];
  Value gates = unsqueeze(inner, 1) * now(call.value("slopes"));
  if (has_memory) {
    totals.push_back(now(gradients[1]) + loop.carried()[1] + inner * now(call.value("exposure")));
    gates = gates + unsqueeze(totals[1], 1) * now(call.value("memory_slopes"));
  }
  gates = reshape(gates, {size_along(gates, 0), size_along(gates, 1) * size_along(gates, 2)});
  Values next = {through(gates, "weight")};
  if (call.has("kept")) next[0] = next[0] + totals[0] * now(call.value("kept"));
  if (has_memory) next.push_back(totals[1] * now(call.value("remembered")));

  Values results = loop.repeat(length, next, totals);
  for (size_t i = next.size(); i < results.size(); ++i) results[i] = flip(results[i], 0);
  return rounded(std::move(results), given[0].dtype());
}

}  // namespace

Converters recurrent_converters() {
  return {
      {"gru", all_layers(Kind::gru)},
      {"gru_cell", one_step(Kind::gru)},
      {"lstm", all_layers(Kind::lstm)},
      {"lstm_cell", one_step(Kind::lstm)},
      {"recurrence", recurrence},
      {"recurrence_backward", recurrence_backward},
      {"rnn_relu", all_layers(Kind::rnn_relu)},
      {"rnn_relu_cell", one_step(Kind::rnn_relu)},
      {"rnn_tanh", all_layers(Kind::rnn_tanh)},
      {"rnn_tanh_cell", one_step(Kind::rnn_tanh)},
  };
}

}  // namespace supple::aten

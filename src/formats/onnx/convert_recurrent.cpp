// ONNX's recurrent layers. One product serves the inputs of all steps, and a loop does the rest.
#include <algorithm>

#include "formats/onnx/quantization.h"
#include "ops/indexing.h"

namespace supple::onnx {
namespace {

using namespace ops;

using Activation = std::function<Value(Value)>;

std::vector<Activation> activations_of(OnnxCall& call, std::vector<std::string_view> names) {
  if (const AttributeProto* given = call.attribute("activations")) {
    if (given->texts.size() < names.size())
      fail("it needs {} activations, not {}", names.size(), given->texts.size());
    names = given->texts;
  }
  // Each function that has a parameter takes the next one.
  const auto supply = [&](std::string_view name) {
    return [numbers = call.reals(name).value_or(std::vector<float>()),
            next = size_t{0}](double fallback) mutable {
      return next < numbers.size() ? numbers[next++] : fallback;
    };
  };
  auto alpha = supply("activation_alpha");
  auto beta = supply("activation_beta");
  const auto named = [&](std::string_view name) -> Activation {
    if (name == "Sigmoid") return [](Value x) { return sigmoid(x); };
    if (name == "Tanh") return [](Value x) { return tanh(x); };
    if (name == "Relu") return [](Value x) { return max(x, 0); };
    if (name == "Softsign") return [](Value x) { return x / (abs(x) + 1); };
    if (name == "Softplus") return [](Value x) { return softplus(x); };
    if (name == "LeakyRelu")
      return [a = alpha(0.01)](Value x) { return where(lt(x, 0), x * a, x); };
    if (name == "ThresholdedRelu") return [a = alpha(1)](Value x) { return where(gt(x, a), x, 0); };
    if (name == "Elu") return [a = alpha(1)](Value x) { return where(lt(x, 0), expm1(x) * a, x); };
    if (name == "Affine") return [a = alpha(1), b = beta(0)](Value x) { return x * a + b; };
    if (name == "ScaledTanh")
      return [a = alpha(1), b = beta(1)](Value x) { return tanh(x * b) * a; };
    if (name != "HardSigmoid") fail("there is no activation {}", quote(name));
    return [a = alpha(0.2), b = beta(0.5)](Value x) { return clamp(x * a + b, 0, 1); };
  };
  std::vector<Activation> functions;
  std::ranges::transform(names, std::back_inserter(functions), named);
  return functions;
}

/// One direction's step, inside its loop.
struct Step {
  OnnxCall& call;
  LoopBuilder& loop;
  int64_t direction;
  Expr width;
  std::span<const Activation> activations;
  Value driven;  ///< The product of this step's input, with its bias.
  bool is_quantized;

  /// This direction's part of an optional input.
  [[nodiscard]] Value weight(size_t position) const {
    const Value all = call.optional_input(position);
    return all ? select(widen(loop[all]), 0, direction) : all;
  }

  [[nodiscard]] Value gates(Value x, int64_t first, int64_t count = 1) const {
    return slice(x, -1, width * first, width * count);
  }

  [[nodiscard]] Value quantized_product(Value state) const {
    const auto inside = [&](size_t input) { return select(loop[call.input(input)], 0, direction); };
    return scaled_product(quantize_dynamically(state), {inside(2), inside(10), inside(11)});
  }

  /// The product of a state with some gates' weights, with their bias.
  [[nodiscard]] Value recurrent(Value state, int64_t first, int64_t count) const {
    const Value product = is_quantized ? gates(quantized_product(state), first, count)
                                       : matmul(state, gates(transpose(weight(2)), first, count));
    const Value biases = weight(3);
    if (!biases) return product;
    const Expr half = driven.shape()[1];
    return product + gates(slice(biases, 0, half, half), first, count);
  }

  [[nodiscard]] Value activate(size_t which, Value x) const {
    const std::optional<double> limit = call.real("clip");
    return activations[which](limit ? clamp(x, -*limit, *limit) : x);
  }
};

Values rnn_step(const Step& step) {
  return {step.activate(0, step.driven + step.recurrent(step.loop.carried()[0], 0, 1))};
}

Values gru_step(const Step& step) {
  const Value hidden = step.loop.carried()[0];
  const bool resets_after = step.call.flag("linear_before_reset");
  const Value echo = step.recurrent(hidden, 0, resets_after ? 3 : 2);
  const Value update = step.activate(0, step.gates(step.driven, 0) + step.gates(echo, 0));
  const Value reset = step.activate(0, step.gates(step.driven, 1) + step.gates(echo, 1));
  const Value recalled =
      resets_after ? reset * step.gates(echo, 2) : step.recurrent(reset * hidden, 2, 1);
  return {(1 - update) * step.activate(1, step.gates(step.driven, 2) + recalled) + update * hidden};
}

Values lstm_step(const Step& step) {
  const Value all = step.driven + step.recurrent(step.loop.carried()[0], 0, 4);
  const Value peepholes = step.weight(7);
  const auto gate = [&](int64_t number, Value cell) {
    const Value sum = step.gates(all, number);
    return step.activate(0, peepholes ? sum + step.gates(peepholes, number) * cell : sum);
  };
  const Value before = step.loop.carried()[1];
  const Value input = gate(0, before);
  const Value forget = step.call.flag("input_forget") ? 1 - input : gate(2, before);
  const Value cell = forget * before + input * step.activate(1, step.gates(all, 3));
  return {gate(1, cell) * step.activations[2](cell), cell};
}

struct Cell {
  Values (*step)(const Step&);
  int64_t gates;
  size_t states;
  std::vector<std::string_view> activations;
  /// Then the weights are codes with a column for each output, and inputs 8 to 11 decode them.
  bool is_quantized = false;
};

class Layer {
 public:
  Layer(OnnxCall& call, const Cell& cell)
      : call_(call),
        cell_(cell),
        is_batch_first_(call.flag("layout")),
        x_(time_first(call.input(0, 3))) {
    const std::string_view direction =
        call.choice("direction", {"forward", "reverse", "bidirectional"});
    directions_ = direction == "bidirectional" ? 2 : 1;
    is_reversed_ = direction == "reverse";
    std::vector<std::string_view> names;
    for (int64_t i = 0; i < directions_; ++i)
      names.insert(names.end(), cell.activations.begin(), cell.activations.end());
    activations_ = activations_of(call, names);
  }

  Values run() {
    std::vector<Values> parts(1 + cell_.states);
    for (int64_t direction = 0; direction < directions_; ++direction) {
      const Values made = run_direction(direction);
      for (size_t i = 0; i < made.size(); ++i) parts[i].push_back(made[i]);
    }
    Values results = {stack(parts[0], 1)};
    if (is_batch_first_) results[0] = permute(results[0], {2, 0, 1, 3});
    for (const Values& states : std::span(parts).subspan(1))
      results.push_back(time_first(stack(states, 0)));
    for (Value& result : results) result = cast(result, call_.input(0).dtype());
    return results;
  }

 private:
  [[nodiscard]] Value time_first(Value x) const {
    return widen(is_batch_first_ ? permute(x, {1, 0, 2}) : x);
  }

  [[nodiscard]] Value input_product(Value weights, int64_t direction) const {
    const auto part = [&](Value all) { return select(all, 0, direction); };
    if (!cell_.is_quantized) {
      // As one matrix, even if the batch came first: each step alone has too few rows.
      const Shape& shape = x_.shape();
      const Value rows = reshape(x_, {shape[0] * shape[1], shape[2]});
      return reshape(matmul(rows, transpose(part(widen(weights)))),
                     {shape[0], shape[1], weights.shape()[1]});
    }
    return scaled_product(quantize_dynamically(x_),
                          {part(weights), part(call_.input(8)), part(call_.input(9))});
  }

  /// The output of each step, and then the last states.
  Values run_direction(int64_t direction) {
    const bool backwards = is_reversed_ || direction == 1;
    const Expr steps = x_.shape()[0];
    const Expr width = call_.attribute("hidden_size") != nullptr
                           ? call_.count("hidden_size")
                           : call_.input(2, 3).shape()[cell_.is_quantized ? 1 : 2];
    const auto weights_for = [&](size_t position, Expr depth, std::string_view name) {
      Shape sizes = {directions_, width * cell_.gates, depth};
      if (cell_.is_quantized) std::swap(sizes[1], sizes[2]);
      return expect_shape(call_.input(position), sizes, name);
    };
    weights_for(2, width, "R");
    if (call_.optional_input(3))
      expect_shape(call_.input(3), {directions_, 2 * width * cell_.gates}, "B");
    const Shape shape = {x_.shape()[1], width};
    Value driven = input_product(weights_for(1, x_.shape()[2], "W"), direction);
    if (call_.optional_input(3))
      driven =
          driven + slice(select(widen(call_.input(3, 2)), 0, direction), 0, 0, width * cell_.gates);
    Values starts;
    for (size_t i = 5; i < 5 + cell_.states; ++i) {
      starts.push_back(
          call_.optional_input(i)
              ? expect_shape(select(time_first(call_.input(i, 3)), 0, direction), shape, "a state")
              : full(x_, shape, 0));
    }
    Value lengths = call_.optional_input(4);
    if (lengths) {
      lengths =
          unsqueeze(expect_below(expect_shape(lengths, {shape[0]}, "the lengths"), steps + 1), 1);
      // A row of no steps ends with zeros, as in ONNX Runtime.
      for (Value& start : starts) start = where(eq(lengths, 0), 0, start);
    }
    LoopBuilder loop(call_.graph(), starts);
    const Value time =
        backwards ? size(loop.graph(), steps - 1) - loop.iteration() : loop.iteration();
    const size_t count = cell_.activations.size();
    Values next = cell_.step({call_, loop, direction, width,
                              std::span(activations_).subspan(direction * count, count),
                              take(loop[driven], 0, time), cell_.is_quantized});
    Value output = next[0];
    if (lengths) {
      const Value is_running = lt(time, loop[lengths]);
      output = where(is_running, output, 0);
      for (size_t i = 0; i < next.size(); ++i)
        next[i] = where(is_running, next[i], loop.carried()[i]);
    }
    Values results = loop.repeat(steps, next, {output});
    std::rotate(results.begin(), results.end() - 1, results.end());
    if (backwards) results[0] = flip(results[0], 0);
    return results;
  }

  OnnxCall& call_;
  const Cell& cell_;
  bool is_batch_first_;
  Value x_;
  int64_t directions_ = 1;
  bool is_reversed_ = false;
  std::vector<Activation> activations_;
};

Converter layer(Cell cell) {
  return [cell = std::move(cell)](OnnxCall& call) { return Layer(call, cell).run(); };
}

}  // namespace

Converters recurrent_converters() {
  return {
      {"GRU", layer({gru_step, 3, 1, {"Sigmoid", "Tanh"}})},
      {"LSTM", layer({lstm_step, 4, 2, {"Sigmoid", "Tanh", "Tanh"}})},
      {"RNN", layer({rnn_step, 1, 1, {"Tanh"}})},
      {"com.microsoft.DynamicQuantizeLSTM",
       layer({lstm_step, 4, 2, {"Sigmoid", "Tanh", "Tanh"}, true})},
  };
}

}  // namespace supple::onnx

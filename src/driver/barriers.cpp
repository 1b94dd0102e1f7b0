#include "driver/barriers.h"

#include <algorithm>

#include "base/counters.h"
#include "base/join_rows.h"
#include "base/number.h"
#include "runtime/seed.h"

namespace supple {
namespace {

using Inputs = std::span<const Tensor>;
using Outputs = std::span<Tensor>;

int64_t integer_in(const Tensor& scalar) { return std::get<int64_t>(element_at(scalar, 0)); }

void call_host(const HostFunction& host, std::span<const Type> types, Inputs inputs,
               Outputs outputs) {
  count_fallback(host.name);
  std::vector<Tensor> results = host.run(inputs);
  if (results.size() != outputs.size())
    fail("{} gave {} results, not {}", host.name, results.size(), outputs.size());
  for (size_t i = 0; i < results.size(); ++i) {
    if (results[i].dtype() != types[i].dtype || results[i].rank() != types[i].shape.size()) {
      fail("{} gave {}, where PyTorch's trace had {} of rank {}", host.name, results[i],
           types[i].dtype, types[i].rank());
    }
  }
  std::ranges::move(results, outputs.begin());
}

void branch(const Regions& regions, Inputs inputs, Outputs outputs) {
  std::vector<Tensor> arguments(inputs.begin(), inputs.end());
  const auto condition = arguments.begin() + static_cast<std::ptrdiff_t>(regions.symbol_count);
  const Routine& taken = *regions.routines[integer_in(*condition) != 0 ? 0 : 1];
  arguments.erase(condition);
  taken.run(arguments, outputs, Misfit::raise);
}

void loop(const Regions& regions, size_t joined_count, Inputs inputs, Outputs outputs) {
  const Inputs passed = inputs.first(inputs.size() - joined_count);
  std::vector<Tensor> arguments(passed.begin(), passed.end());
  // The iteration takes the count's place, and the carried values follow it.
  const auto state =
      std::span(arguments).subspan(regions.symbol_count, 1 + outputs.size() - joined_count);
  const int64_t count = integer_in(state[0]);
  std::vector<std::vector<Tensor>> pieces;
  for (const Tensor& head : inputs.last(joined_count)) pieces.push_back({head});
  std::vector<Tensor> results(1 + outputs.size());
  for (int64_t iteration = 0; iteration < count; ++iteration) {
    state[0] = Tensor::borrow(DType::i64, {}, &iteration);
    regions.routines[0]->run(arguments, results, Misfit::raise);
    std::ranges::move(std::span(results).first(state.size()), state.begin());
    for (size_t i = 0; i < joined_count; ++i) pieces[i].push_back(results[state.size() + i]);
    if (integer_in(state[0]) == 0) break;
  }
  std::ranges::transform(pieces, std::ranges::move(state.subspan(1), outputs.begin()).out,
                         join_rows);
}

}  // namespace

decltype(Routine::Stage::run) barrier_function(const Node& node, Regions regions) {
  return [op = node.op, host = node.attributes.host, types = node.types, place = place_of(node),
          joined_count = node.op == Op::loop ? node.attributes.size.constant() : 0,
          regions = std::move(regions)](Inputs inputs, Outputs outputs) {
    switch (op) {
      case Op::if_: return branch(regions, inputs, outputs);
      case Op::loop: return loop(regions, joined_count, inputs, outputs);
      case Op::host_call:
        return at_place([&] { return place; }, [&] { call_host(*host, types, inputs, outputs); });
      case Op::seed: outputs[0] = tensor_of(draw_seed(), DType::i64); break;
      default:
        if (integer_in(inputs[0]) < 0)
          fail("{}: the size {} is negative", place, integer_in(inputs[0]));
        outputs[0] = inputs[0];
    }
  };
}

}  // namespace supple

#include "runtime/routine.h"

#include <algorithm>

#include "base/interrupt.h"
#include "base/join_rows.h"
#include "base/number.h"
#include "runtime/bind.h"
#include "runtime/seed.h"
#include "supple/gpu.h"

namespace supple {
namespace {

struct StageRunner {
  void operator()(const action::RunBlock& action) const {
    routine.blocks[action.block]->run(inputs, outputs, Misfit::raise);
  }

  void operator()(const action::GiveConstant& action) const { outputs[0] = action.value; }

  void operator()(const action::Measure& action) const {
    outputs[0] = tensor_of(inputs[0].shape()[action.axis], DType::i64);
  }

  void operator()(const action::ReadSize& action) const {
    outputs[0] = to_device(inputs[0], {});
    if (const int64_t size = integer_in(outputs[0]); size < 0)
      fail("{}: the size {} is negative", action.place, size);
  }

  void operator()(const action::DrawSeed& action) const {
    const int64_t seed =
        inputs.empty() ? draw_seed() : seed_in_sequence(integer_in(inputs[0]), (*action.draws)++);
    outputs[0] = tensor_of(seed, DType::i64);
  }

  void operator()(const action::Branch& action) const {
    std::vector<Tensor> arguments(inputs.begin(), inputs.end());
    const auto condition = arguments.begin() + static_cast<std::ptrdiff_t>(action.symbol_count);
    const Routine& taken = *action.regions[integer_in(*condition) != 0 ? 0 : 1];
    arguments.erase(condition);
    taken.run(arguments, outputs, Misfit::raise);
  }

  void operator()(const action::Loop& action) const {
    const size_t joined_count = action.joined_count;
    const std::span<const Tensor> passed = inputs.first(inputs.size() - joined_count);
    std::vector<Tensor> arguments(passed.begin(), passed.end());
    // The iteration takes the count's place, and the carried values follow it.
    const auto state =
        std::span(arguments).subspan(action.symbol_count, 1 + outputs.size() - joined_count);
    const int64_t count = integer_in(state[0]);
    std::vector<std::vector<Tensor>> pieces;
    for (const Tensor& head : inputs.last(joined_count)) pieces.push_back({to_device(head, {})});
    std::vector<Tensor> results(1 + outputs.size());
    for (int64_t iteration = 0; iteration < count; ++iteration) {
      check_interrupt();
      state[0] = Tensor::borrow(DType::i64, {}, &iteration);
      action.body->run(arguments, results, Misfit::raise);
      std::ranges::move(std::span(results).first(state.size()), state.begin());
      for (size_t i = 0; i < joined_count; ++i)
        pieces[i].push_back(to_device(results[state.size() + i], {}));
      if (integer_in(state[0]) == 0) break;
    }
    std::ranges::transform(pieces, std::ranges::move(state.subspan(1), outputs.begin()).out,
                           join_rows);
  }

  void operator()(const action::CallHost& action) const { action.run(inputs, outputs); }

  const Routine& routine;
  std::span<const Tensor> inputs;
  std::span<Tensor> outputs;
};

}  // namespace

bool Routine::run(std::span<const Tensor> inputs, std::span<Tensor> results, Misfit misfit) const {
  if (stages.empty()) return blocks[0]->run(inputs, results, misfit);
  std::vector<Tensor> made(stages[0].outputs.size());
  if (!blocks[0]->run(inputs, made, misfit)) return false;
  std::vector<Tensor> tensors(tensor_count);
  std::ranges::copy(inputs, tensors.begin());
  std::vector<Tensor> operands;
  for (const Stage& stage : stages) {
    if (&stage != stages.data()) {
      operands.clear();
      for (const size_t input : stage.inputs) operands.push_back(tensors[input]);
      made.resize(stage.outputs.size());
      std::visit(StageRunner{*this, operands, made}, stage.action);
    }
    for (size_t i = 0; i < made.size(); ++i) tensors[stage.outputs[i]] = std::move(made[i]);
    for (const size_t unused : stage.last_reads) tensors[unused] = {};
  }
  for (size_t i = 0; i < results.size(); ++i) results[i] = std::move(tensors[outputs[i]]);
  return true;
}

void Routine::check_fit(std::span<const Tensor> inputs) const {
  Executor::Run(*blocks[0]->plans().back()).bind(inputs, Misfit::raise);
}

}  // namespace supple

#include "runtime/routine.h"

#include <algorithm>

#include "base/number.h"
#include "kernels/cuda/memory.h"
#include "runtime/bind.h"
#include "runtime/loop.h"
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
    cuda::refuse_capture("draw a new seed");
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
    LoopRun(action, inputs, outputs.size()).finish(outputs);
  }

  void operator()(const action::CallHost& action) const { action.run(inputs, outputs); }

  const Routine& routine;
  std::span<const Tensor> inputs;
  std::span<Tensor> outputs;
};

bool are_independent_loops(const Stage& first, const Stage& second) {
  return std::holds_alternative<action::Loop>(first.action) &&
         std::holds_alternative<action::Loop>(second.action) &&
         std::ranges::find_first_of(second.inputs, first.outputs) == second.inputs.end();
}

}  // namespace

bool Routine::run(std::span<const Tensor> inputs, std::span<Tensor> results, Misfit misfit) const {
  if (stages.empty()) return blocks[0]->run(inputs, results, misfit);
  std::vector<Tensor> made(stages[0].outputs.size());
  if (!blocks[0]->run(inputs, made, misfit)) return false;
  std::vector<Tensor> tensors(tensor_count);
  std::ranges::copy(inputs, tensors.begin());
  std::vector<Tensor> operands;
  const auto operands_of = [&](const Stage& stage) -> std::span<const Tensor> {
    operands.clear();
    for (const size_t input : stage.inputs) operands.push_back(tensors[input]);
    return operands;
  };
  const auto start_loop = [&](const Stage& stage) {
    return LoopRun(std::get<action::Loop>(stage.action), operands_of(stage), stage.outputs.size());
  };
  const auto complete = [&](const Stage& stage, const auto& make_outputs) {
    made.resize(stage.outputs.size());
    make_outputs();
    for (size_t i = 0; i < made.size(); ++i) tensors[stage.outputs[i]] = std::move(made[i]);
    for (const size_t unused : stage.last_reads) tensors[unused] = {};
  };
  complete(stages[0], [] {});
  for (auto stage = stages.begin() + 1; stage != stages.end(); ++stage) {
    if (stage + 1 != stages.end() && are_independent_loops(stage[0], stage[1])) {
      LoopRun first = start_loop(stage[0]);
      LoopRun second = start_loop(stage[1]);
      LoopRun::start_side_by_side(first, second);
      complete(*stage++, [&] { first.finish(made); });
      complete(*stage, [&] { second.finish(made); });
    } else {
      complete(*stage,
               [&] { std::visit(StageRunner{*this, operands_of(*stage), made}, stage->action); });
    }
  }
  for (size_t i = 0; i < results.size(); ++i) results[i] = std::move(tensors[outputs[i]]);
  return true;
}

void Routine::check_fit(std::span<const Tensor> inputs) const {
  Executor::Run(*blocks[0]->plans().back()).bind(inputs, Misfit::raise);
}

}  // namespace supple

#include "runtime/forecast.h"

#include <algorithm>

#include "base/integers.h"
#include "base/number.h"

namespace supple {
namespace {

Forecast forecast_block(const Runnable& block, std::span<const Tensor> inputs) {
  static constexpr int64_t unread = 0;
  const std::vector<const Executor*> plans = block.plans();
  std::optional<Executor::Run> call;
  bind_first_plan(plans, inputs, call);
  Forecast found{.workspace_bytes = call->workspace_bytes(inputs)};
  for (const auto& output : plans.back()->plan().outputs) {
    const Dims shape = call->output_shape(found.outputs.size());
    found.outputs.push_back(Tensor::borrow(output.info.dtype, shape, &unread));
  }
  return found;
}

Forecast forecast_stage(const Routine& routine, const Stage& stage,
                        std::span<const Tensor> inputs) {
  if (const auto* run = std::get_if<action::RunBlock>(&stage.action))
    return forecast_block(*routine.blocks[run->block], inputs);
  if (const auto* measure = std::get_if<action::Measure>(&stage.action))
    return {{tensor_of(inputs[0].shape()[measure->axis], DType::i64)}};
  if (!std::holds_alternative<action::ReadSize>(stage.action) || inputs.size() < 2) {
    fail(
        "cannot measure a call before it runs: the model has control flow, random numbers or "
        "sizes that depend on data");
  }
  return {{tensor_of(inputs[1].element_count(), DType::i64)}};
}

}  // namespace

Forecast forecast(const Routine& routine, std::span<const Tensor> inputs) {
  if (routine.stages.empty()) return forecast_block(*routine.blocks[0], inputs);
  std::vector<Tensor> tensors(routine.tensor_count);
  int64_t most_workspace = 0;
  int64_t passed_bytes = 0;
  for (const Stage& stage : routine.stages) {
    const bool is_first = &stage == routine.stages.data();
    std::vector<Tensor> operands;
    for (const size_t input : stage.inputs) operands.push_back(tensors[input]);
    const Forecast made = forecast_stage(routine, stage, is_first ? inputs : operands);
    if (is_first) std::ranges::copy(inputs, tensors.begin());
    most_workspace = std::max(most_workspace, made.workspace_bytes);
    for (size_t i = 0; i < made.outputs.size(); ++i) {
      tensors[stage.outputs[i]] = made.outputs[i];
      passed_bytes = checked_add(passed_bytes, made.outputs[i].byte_count());
    }
  }
  Forecast found{.workspace_bytes = checked_add(most_workspace, passed_bytes)};
  for (const size_t output : routine.outputs) found.outputs.push_back(tensors[output]);
  return found;
}

void bind_first_plan(std::span<const Executor* const> plans, std::span<const Tensor> inputs,
                     std::optional<Executor::Run>& call) {
  for (const Executor* plan : plans) {
    if (call.emplace(*plan).bind(inputs, plan == plans.back() ? Misfit::raise : Misfit::decline))
      return;
  }
}

}  // namespace supple

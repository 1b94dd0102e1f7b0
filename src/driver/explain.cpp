#include "driver/explain.h"

#include <algorithm>

namespace supple {
namespace {

/// Each op once, in order of first use, with a count if it repeats: "add x2, exp".
std::string count_ops(const std::vector<Op>& ops) {
  std::vector<Op> distinct;
  for (const Op op : ops) {
    if (std::ranges::count(distinct, op) == 0) distinct.push_back(op);
  }
  return join(distinct, ", ", [&](Op op) {
    const auto count = std::ranges::count(ops, op);
    return count == 1 ? std::string(to_string(op)) : strformat("{} x{}", op, count);
  });
}

std::string memory(const Program::State& state) {
  int64_t weights = 0;
  for (const Tensor& constant : state.executor->plan().constants) weights += constant.byte_count();
  const std::vector<Expr> peaks = live_byte_peaks(state.lifetimes);
  const std::string peak = peaks.size() > 1 ? strformat("max({})", join(peaks))
                                            : to_string(peaks.empty() ? 0 : peaks[0]);
  return strformat("  weights  {} bytes\n  arena    {} bytes live at the peak, of {} buffers\n",
                   weights, peak, state.lifetimes.size());
}

}  // namespace

std::string explain(const Program::State& state) {
  const Executor& executor = *state.executor;
  const Plan& plan = executor.plan();
  std::string text =
      strformat("{}: {} kernels in a call, from {} generated; {}, {} threads\n", state.source,
                plan.steps.size(), executor.code().size(), plan.isa, executor.threads());
  text += "\ninputs\n";
  for (const TensorInfo& input : state.inputs) text += strformat("  {}\n", input);
  text += "\noutputs\n";
  for (const TensorInfo& output : state.outputs) text += strformat("  {}\n", output);
  if (!plan.checks.empty()) text += "\nchecked at each call\n";
  for (const PlanCheck& test : plan.checks) text += strformat("  {}\n", test.check.constraint);
  text += "\nkernels\n";
  for (size_t number = 0; number < state.notes.size(); ++number) {
    const StepNote& note = state.notes[number];
    text += strformat("  {:3}  {:9}  {}  {}\n       fuses {}\n", number, note.kind,
                      note.result_type, note.origin, count_ops(note.ops));
  }
  return text + "\nmemory\n" + memory(state);
}

}  // namespace supple

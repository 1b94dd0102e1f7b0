#include "driver/explain.h"

#include <algorithm>

#include "runtime/bind.h"

namespace supple {
namespace {

/// Each op once, in order of first use, with a count if it repeats: "add x2, exp".
std::string op_tally(const std::vector<Op>& ops) {
  std::vector<Op> distinct;
  for (const Op op : ops) {
    if (std::ranges::count(distinct, op) == 0) distinct.push_back(op);
  }
  return join(distinct, ", ", [&](Op op) {
    const auto count = std::ranges::count(ops, op);
    return count == 1 ? std::string(to_string(op)) : strformat("{} x{}", op, count);
  });
}

std::string memory(const Variant& variant) {
  int64_t weights = 0;
  for (const Tensor& constant : variant.executor->plan().constants)
    weights += constant.byte_count();
  const std::vector<Expr> peaks = live_byte_peaks(variant.lifetimes);
  const std::string peak = peaks.size() > 1 ? strformat("max({})", join(peaks))
                                            : to_string(peaks.empty() ? 0 : peaks[0]);
  return strformat("  weights  {} bytes\n  arena    {} bytes live at the peak, of {} buffers\n",
                   weights, peak, variant.lifetimes.size());
}

std::string describe(const Block& block) {
  const std::lock_guard lock(block.mutex());
  const std::vector<PlanCheck>& checks = block.general().executor->plan().checks;
  std::string text = checks.empty() ? "" : "\nchecked at each call\n";
  for (const PlanCheck& test : checks)
    text += strformat("  {} {} {}\n", test.lhs_text, test.relation, test.rhs_text);
  text += "\nkernels\n";
  const Variant& variant = block.usual();
  for (size_t number = 0; number < variant.notes.size(); ++number) {
    const StepNote& note = variant.notes[number];
    text += strformat("  {:3}  {:9}  {}  {}\n       fuses {}\n", number, note.kind,
                      note.result_type, note.origin, op_tally(note.ops));
  }
  return text + "\nmemory\n" + memory(variant);
}

}  // namespace

MemoryUse memory_use(const Program::State& state, std::span<const Tensor> inputs) {
  const Variant& variant = state.parts.at(0).block->general();
  const Plan& plan = variant.executor->plan();
  std::vector<int64_t> values = plan.sizes.blank_values();
  bind_sizes(plan, inputs, values);
  std::vector<int64_t> offsets(plan.arena.size());
  std::vector<int64_t> live(plan.steps.size() + 1);
  for (const Lifetime& lifetime : variant.lifetimes) {
    for (size_t step = lifetime.first_step; step <= lifetime.last_step; ++step)
      live[step] += values[plan.buffers[lifetime.buffer].bytes];
  }
  return {lay_out_arena(plan, values, offsets), std::ranges::max(live)};
}

std::string explain_plans(const Program::State& state) {
  if (state.saved) {
    const saved::Build& build = state.saved->choose(state.machine.target);
    return std::string(state.saved->file.blob(build.explanation).bytes);
  }
  size_t steps = 0;
  size_t generated = 0;
  std::string body;
  for (const auto& [block, text] : state.parts) {
    body += block != nullptr ? describe(*block) : "\n" + text + "\n";
    if (block == nullptr) continue;
    steps += block->usual().notes.size();
    generated += block->usual().executor->images().size();
  }
  std::string text =
      strformat("{} kernels in a call, from {} generated\n\ninputs\n", steps, generated);
  for (const TensorInfo& input : state.inputs) text += strformat("  {}\n", input);
  text += "\noutputs\n";
  for (const TensorInfo& output : state.outputs) text += strformat("  {}\n", output);
  return text + body;
}

std::string explain(const Program::State& state) {
  const Machine& machine = state.machine;
  std::string text = explain_plans(state);
  text.insert(text.find('\n'),
              machine.target.is_gpu()
                  ? strformat("; {}, {}", machine.target, machine.device)
                  : strformat("; {}, {} threads", machine.target.isa, machine.threads));
  return state.source + ": " + text;
}

}  // namespace supple

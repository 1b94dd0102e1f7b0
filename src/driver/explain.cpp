#include "driver/explain.h"

namespace supple {
namespace {

std::string memory(const CompiledPlan& variant) {
  return strformat("  weights  {} bytes\n  arena    {} bytes live at the peak, of {} buffers\n",
                   weight_bytes(variant), peak_formula(variant), variant.lifetimes.size());
}

std::string describe(const Block& block) {
  const std::lock_guard lock(block.mutex());
  const std::vector<PlanCheck>& checks = block.checks();
  std::string text = checks.empty() ? "" : "\nchecked at each call\n";
  for (const PlanCheck& test : checks)
    text += strformat("  {} {} {}\n", test.lhs_text, test.relation, test.rhs_text);
  text += "\nkernels\n";
  const CompiledPlan& variant = block.usual();
  for (size_t number = 0; number < variant.notes.size(); ++number) {
    const StepNote& note = variant.notes[number];
    text += strformat("  {:3}  {:9}  {}  {}\n       fuses {}\n", number, note.kind,
                      note.result.type(), note.result.node().origin, op_tally(note));
  }
  return text + "\nmemory\n" + memory(variant);
}

}  // namespace

int64_t weight_bytes(const CompiledPlan& variant) {
  int64_t bytes = 0;
  for (const Tensor& constant : variant.executor->plan().constants) bytes += constant.byte_count();
  return bytes;
}

std::string peak_formula(const CompiledPlan& variant) {
  const std::vector<Expr> peaks = live_byte_peaks(variant.lifetimes);
  if (peaks.size() > 1) return strformat("max({})", join(peaks));
  return to_string(peaks.empty() ? 0 : peaks[0]);
}

std::string describe_machine(const Machine& machine) {
  return machine.target.is_gpu() ? strformat("{}, {}", machine.target, machine.device)
                                 : strformat("{}, {} threads", machine.target.isa, machine.threads);
}

std::string describe_padding(const Program::State& state) {
  if (state.padding_notes.empty()) return "";
  return strformat("\npadding\n  {}\n", join(state.padding_notes, "\n  "));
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
  return text + describe_padding(state) + body;
}

std::string explain(const Program::State& state) {
  std::string text = explain_plans(state);
  text.insert(text.find('\n'), "; " + describe_machine(state.machine));
  return state.source + ": " + text;
}

}  // namespace supple

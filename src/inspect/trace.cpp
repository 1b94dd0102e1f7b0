#include "inspect/trace.h"

#include <algorithm>
#include <cmath>

#include "driver/compile.h"
#include "runtime/step_timer.h"

namespace supple::inspect {
namespace {

/// All that a saved plan says of a step.
std::string_view kind_of(const Step& step) {
  if (step.parts.empty()) return "generated";
  const auto& work = step.parts.back().work;
  if (const auto* call = std::get_if<LibraryCall>(&work)) return call->kernel->name;
  return std::holds_alternative<SizeWork>(work) ? "size" : "generated";
}

std::unordered_map<const Plan*, const CompiledPlan*> variants_by_plan(const Program& program) {
  std::unordered_map<const Plan*, const CompiledPlan*> found;
  for (const RoutinePart& part : program.state()->parts) {
    if (part.block == nullptr) continue;
    for (const CompiledPlan* variant : part.block->variants())
      found[&variant->executor->plan()] = variant;
  }
  return found;
}

}  // namespace

Trace::Trace()
    : events_(Json::array(
          {{{"ph", "M"}, {"name", "process_name"}, {"pid", 1}, {"args", {{"name", "supple"}}}}})) {}

void Trace::add(std::string_view name, Clock::time_point start, Clock::time_point end,
                Json details) {
  // Eighths of a microsecond add up exactly, so a kernel never seems to overlap the next.
  const auto microseconds = [&](Clock::time_point time) {
    return std::floor(8e6 * seconds_between(origin_, time)) / 8;
  };
  events_.push_back({{"ph", "X"},
                     {"name", name},
                     {"pid", 1},
                     {"tid", 1},
                     {"ts", microseconds(start)},
                     {"dur", microseconds(end) - microseconds(start)},
                     {"args", std::move(details)}});
}

void Trace::add_call(const Program& program, const std::vector<Tensor>& inputs) {
  std::vector<std::pair<const Plan*, std::vector<Clock::time_point>>> runs;
  const auto observe = [&](const PlanRun& run) {
    runs.emplace_back(&run.plan, std::vector(run.marks.begin(), run.marks.end()));
  };
  const StepTimer timer(observe);
  const Clock::time_point start = Clock::now();
  const std::vector<Tensor> outputs = program(inputs);
  const Clock::time_point end = Clock::now();
  add("call", start, end, {{"inputs", join(inputs)}, {"outputs", join(outputs)}});
  const auto variants = variants_by_plan(program);
  for (const auto& [plan, marks] : runs) {
    const auto found = variants.find(plan);
    if (found == variants.end()) {
      for (size_t step = 0; step < plan->steps.size(); ++step)
        add(kind_of(plan->steps[step]), marks[step], marks[step + 1], {{"step", step}});
      continue;
    }
    const std::vector<StepNote>& notes = found->second->notes;
    for (size_t i = 0; i < notes.size(); ++i) {
      const StepNote& note = notes[i];
      add(note.kind, marks[note.step], marks[note.step + 1],
          {{"kernel", i}, {"ops", op_tally(note)}, {"from", leading_node(note).origin}});
    }
  }
}

std::string Trace::text() const { return json_text({{"traceEvents", events_}}) + "\n"; }

}  // namespace supple::inspect

#include "inspect/survey.h"

#include <algorithm>
#include <numeric>

#include "driver/explain.h"
#include "driver/program_file.h"

namespace supple::inspect {
namespace {

double sum_of(const std::vector<double>& seconds) {
  return std::reduce(seconds.begin(), seconds.end());
}

/// Visits the blocks that ran. They are numbered from 1.
void for_each_survey(const Program& program, const Profile& profile,
                     FunctionRef<void(const Survey&, size_t block)> visit) {
  size_t block = 0;
  for (const RoutinePart& part : program.state()->parts) {
    if (part.block == nullptr) continue;
    ++block;
    const std::lock_guard lock(part.block->mutex());
    if (const Survey found = survey(*part.block, profile); !found.seconds.empty())
      visit(found, block);
  }
}

}  // namespace

Survey survey(const Block& block, const Profile& profile) {
  const CompiledPlan* chosen = &block.usual();
  const PlanProfile* measured = nullptr;
  for (const CompiledPlan* variant : block.variants()) {
    const auto found = profile.plans.find(&variant->executor->plan());
    if (found == profile.plans.end()) continue;
    if (measured != nullptr && sum_of(found->second.seconds) < sum_of(measured->seconds)) continue;
    chosen = variant;
    measured = &found->second;
  }
  if (measured == nullptr) return {*chosen, SizedPlan::typical(*chosen)};
  Survey result{*chosen, {*chosen, measured->runs.rbegin()->first}};
  for (const StepNote& note : chosen->notes) result.seconds.push_back(measured->seconds[note.step]);
  result.work.resize(chosen->notes.size());
  for (const auto& [values, count] : measured->runs) {
    const std::vector<Work> once = SizedPlan(*chosen, values).work();
    for (size_t i = 0; i < once.size(); ++i) {
      result.work[i].operations += static_cast<double>(count) * once[i].operations;
      result.work[i].bytes += static_cast<double>(count) * once[i].bytes;
    }
  }
  return result;
}

Program with_notes(const Program& program) {
  const Program::State& state = *program.state();
  if (!state.saved) return program;
  return Program(compile_again(*state.saved, program.options(), state.source));
}

double kernel_seconds(const Program& program, const Profile& profile) {
  double total = 0;
  for_each_survey(program, profile,
                  [&](const Survey& found, size_t /*block*/) { total += sum_of(found.seconds); });
  return total;
}

ArenaLayout largest_arena(const Program& program, const Profile& profile) {
  ArenaLayout largest;
  for_each_survey(program, profile, [&](const Survey& found, size_t /*block*/) {
    if (ArenaLayout arena = found.sizes.arena(); arena.bytes > largest.bytes)
      largest = std::move(arena);
  });
  return largest;
}

std::string slowest_kernels(const Program& program, const Profile& profile) {
  constexpr size_t shown = 10;
  const bool has_blocks = std::ranges::count_if(program.state()->parts, &RoutinePart::block) > 1;
  std::vector<std::pair<double, std::string>> rows;
  for_each_survey(program, profile, [&](const Survey& found, size_t block) {
    for (size_t i = 0; i < found.seconds.size(); ++i) {
      const StepNote& note = found.variant.notes[i];
      const double seconds = std::max(found.seconds[i], 1e-9);
      const std::string number = has_blocks ? strformat("{}:{}", block, i) : std::to_string(i);
      rows.emplace_back(
          seconds,
          strformat("  {:>6}  {:9.4f}  {:4.1f}%  {:7.1f}  {:6.1f}  {}  {}\n{:46}fuses {}\n", number,
                    1000 * seconds, 100 * seconds / profile.seconds,
                    found.work[i].operations / seconds / 1e9, found.work[i].bytes / seconds / 1e9,
                    note.result.type(), without_controls(leading_node(note).origin), "",
                    op_tally(note)));
    }
  });
  std::ranges::sort(rows, std::greater());
  rows.resize(std::min(rows.size(), shown));
  return strformat("slowest kernels, in a call of {:.4f} ms (the median of {})\n",
                   1000 * profile.seconds, profile.calls) +
         "  kernel         ms  share  GFLOP/s    GB/s  result and origin\n" +
         join(rows, "", [](const auto& row) { return row.second; }) +
         describe_padding(*program.state());
}

}  // namespace supple::inspect

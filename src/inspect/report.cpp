#include "inspect/report.h"

#include <algorithm>

#include "codegen/cpu/compile.h"
#include "codegen/cuda/emit_kernel.h"
#include "driver/explain.h"
#include "inspect/gpu_peaks.h"
#include "inspect/json.h"
#include "inspect/peaks.h"
#include "inspect/survey.h"
#include "ir/constant.h"
#include "ir/print.h"

namespace supple::inspect {
namespace {

constexpr std::string_view page =
#include "report_page.inc"
    ;

/// Machine code is large and takes time to list, so only this many kernels have it: the slowest.
constexpr size_t max_listings = 128;

std::string value_name(Value value) {
  if (!value) return "none";
  if (const std::optional<Number> number = single_number(value))
    return number_text(*number, value.dtype());
  if (value.op() != Op::input) return strformat("%{}", value.node().position);
  return "%" +
         quote_if_needed(std::ranges::find(value.graph().inputs(), value, &Input::value)->name);
}

Json describe_op(const Node& node) {
  Values operands = node.operands;
  while (!operands.empty() && !operands.back()) operands.pop_back();
  std::string arguments = join(operands, ", ", value_name) + print_attributes(node);
  if (operands.empty()) arguments.erase(0, 2);
  return {{"name", value_name(node)},
          {"op", to_string(node.op)},
          {"arguments", arguments},
          {"type", join(node.types)},
          {"origin", node.origin}};
}

std::vector<size_t> codes_of(const Step& step) {
  std::vector<size_t> codes;
  for (const Part& part : step.parts) {
    if (const KernelWork* kernel = generated_part(part)) codes.push_back(kernel->code);
    if (const auto* call = std::get_if<LibraryCall>(&part.work))
      std::ranges::copy(call->arguments.gpu_codes, std::back_inserter(codes));
  }
  return codes;
}

/// Gathers what `page/` shows. An item is a kernel, or a line between blocks.
class ReportWriter {
 public:
  ReportWriter(const Program::State& state, const Profile& profile)
      : state_(state), profile_(profile) {}

  Json write() {
    for (const auto& [block, text] : state_.parts) {
      if (block != nullptr) {
        add_block(*block);
      } else {
        items_.push_back({{"line", text}});
      }
    }
    const auto texts = [](const std::vector<TensorInfo>& ports) {
      Json list = Json::array();
      for (const TensorInfo& port : ports) list.push_back(to_string(port));
      return list;
    };
    Json data = {{"title", state_.source},         {"machine", describe_machine(state_.machine)},
                 {"inputs", texts(state_.inputs)}, {"outputs", texts(state_.outputs)},
                 {"weightBytes", weight_bytes_},   {"codes", listings()}};
    data["padding"] = state_.padding_notes;
    data["checks"] = std::move(checks_);
    data["items"] = std::move(items_);
    data["arenas"] = std::move(arenas_);
    if (profile_.calls == 0) return data;
    data["call"] = {{"seconds", profile_.seconds},
                    {"count", profile_.calls},
                    {"fallbacks", profile_.fallbacks}};
    const Machine& machine = state_.machine;
    const bool is_gpu = machine.target.is_gpu();
    Json roofs;
    for (const WeightFormat* arithmetic : weight_formats) {
      if (!arithmetics_.contains(arithmetic)) continue;
      roofs[std::string(arithmetic->name)] =
          is_gpu ? peak_gpu_operations(arithmetic->dtype, machine.device)
                 : peak_operations(*arithmetic, machine);
    }
    data["peaks"] = {
        {"operations", roofs},
        {"bytes", is_gpu ? peak_gpu_bytes(machine.device) : peak_bytes(machine.threads)}};
    return data;
  }

 private:
  struct Code {
    const Block* block = nullptr;
    const Kernel* kernel = nullptr;
    std::string loops;
    double seconds = 0;  ///< Of the steps that use it.
  };

  void add_block(const Block& block) {
    const std::lock_guard lock(block.mutex());
    for (const PlanCheck& test : block.checks()) {
      checks_.push_back(
          {{"text", strformat("{} {} {}", test.lhs_text, test.relation, test.rhs_text)},
           {"reason", test.reason}});
    }
    Survey found = survey(block, profile_);
    const CompiledPlan& variant = found.variant;
    const Plan& plan = variant.executor->plan();
    weight_bytes_ += weight_bytes(variant);
    add_arena(found);
    std::vector<size_t> code_ids;
    for (const Kernel& kernel : variant.kernels) {
      std::string loops = to_string(kernel);
      const auto [entry, is_new] = code_ids_.try_emplace(loops, codes_.size());
      if (is_new) codes_.push_back({&block, &kernel, std::move(loops)});
      code_ids.push_back(entry->second);
    }
    writers_.clear();
    for (size_t i = 0; i < variant.notes.size(); ++i) {
      const StepNote& note = variant.notes[i];
      Json item = describe_kernel(note);
      item["number"] = i;
      const double seconds = found.seconds.empty() ? 0 : found.seconds[i];
      for (const size_t code : codes_of(plan.steps[note.step])) {
        item["codes"].push_back(code_ids[code]);
        codes_[code_ids[code]].seconds += seconds;
      }
      if (!found.seconds.empty()) {
        item["seconds"] = seconds;
        item["operations"] = found.work[i].operations;
        item["bytes"] = found.work[i].bytes;
        item["shape"] = to_string(found.sizes.dims(note.result.shape()));
      }
      items_.push_back(std::move(item));
    }
  }

  /// It is to be the next item.
  Json describe_kernel(const StepNote& note) {
    Json item = {{"kind", note.kind},
                 {"type", to_string(note.result.type())},
                 {"origin", leading_node(note).origin},
                 {"tally", op_tally(note)}};
    if (const auto [lhs, rhs] = product_format(note); rhs != nullptr) {
      const WeightFormat& arithmetic = arithmetic_for(lhs, *rhs, state_.machine);
      arithmetics_.insert(&arithmetic);
      item["format"] = rhs->name;
      item["arithmetic"] = arithmetic.name;
    }
    for (const char* list : {"ops", "reads", "writes", "codes"}) item[list] = Json::array();
    for (const Node* node : nodes_with_views(note)) {
      if (!is_given(*node)) item["ops"].push_back(describe_op(*node));
    }
    for (const Value value : note.reads) {
      Json read = {{"name", value_name(value)}, {"type", to_string(value.type())}};
      if (const auto writer = writers_.find(value); writer != writers_.end()) {
        read["item"] = writer->second;
      } else {
        read["source"] = to_string(value.op());
      }
      item["reads"].push_back(std::move(read));
    }
    for (const auto& [value, reason] : note.writes) {
      writers_[value] = items_.size();
      item["writes"].push_back({{"name", value_name(value)},
                                {"type", to_string(value.type())},
                                {"why", describe(reason)}});
    }
    return item;
  }

  /// The block's kernels are to be the next items.
  void add_arena(const Survey& found) {
    const CompiledPlan& variant = found.variant;
    const ArenaLayout layout = found.sizes.arena();
    const auto number_at = [&](size_t step) {
      const auto next = std::ranges::lower_bound(variant.notes, step, {}, &StepNote::step);
      return std::min(next - variant.notes.begin(), std::ssize(variant.notes) - 1);
    };
    Json buffers = Json::array();
    for (size_t i = 0; i < layout.places.size() && !variant.notes.empty(); ++i) {
      const Lifetime& lifetime = variant.lifetimes[i];
      buffers.push_back({{"first", number_at(lifetime.first_step)},
                         {"last", number_at(lifetime.last_step)},
                         {"offset", layout.places[i].offset},
                         {"bytes", layout.places[i].bytes},
                         {"formula", to_string(lifetime.bytes)}});
    }
    arenas_.push_back({{"firstItem", items_.size()},
                       {"kernelCount", variant.notes.size()},
                       {"sizes", found.sizes.symbols_text()},
                       {"isMeasured", !found.seconds.empty()},
                       {"formula", peak_formula(variant)},
                       {"bytes", layout.bytes},
                       {"liveBytes", layout.live_bytes},
                       {"buffers", std::move(buffers)}});
  }

  [[nodiscard]] Json listings() const {
    const Target target = state_.machine.target;
    Json list = Json::array();
    for (const Code& code : codes_) list.push_back({{"loops", code.loops}});
    Axes order = first_axes(std::ssize(codes_));
    std::ranges::stable_sort(order, std::greater(), [&](int64_t i) { return codes_[i].seconds; });
    for (const int64_t i : std::span(order).first(std::min(order.size(), max_listings))) {
      const std::lock_guard lock(codes_[i].block->mutex());
      const Kernel& kernel = *codes_[i].kernel;
      list[i]["language"] = target.is_gpu() ? "CUDA" : "Assembly";
      list[i]["listing"] =
          target.is_gpu() ? cuda::emit_kernel(kernel) : kernel_assembly(kernel, target.isa);
    }
    return list;
  }

  const Program::State& state_;
  const Profile& profile_;
  Json items_ = Json::array();
  Json checks_ = Json::array();
  Json arenas_ = Json::array();
  int64_t weight_bytes_ = 0;
  std::unordered_set<const WeightFormat*> arithmetics_ = {&f32_weights};
  std::vector<Code> codes_;
  std::unordered_map<std::string, size_t> code_ids_;  ///< By their loops.
  std::unordered_map<Value, size_t> writers_;         ///< Items, for the block's stored values.
};

}  // namespace

std::string report_html(const Program& program, const Profile& profile) {
  constexpr std::string_view slot = "{{data}}";
  const size_t position = page.find(slot);
  std::string html(page.substr(0, position));
  for (const char c : json_text(ReportWriter(*program.state(), profile).write())) {
    // With no `<`, no name can end the script element that holds the data.
    html += c == '<' ? "\\u003c" : std::string_view(&c, 1);
  }
  return html.append(page.substr(position + slot.size()));
}

}  // namespace supple::inspect

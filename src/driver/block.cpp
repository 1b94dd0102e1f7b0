#include "driver/block.h"

#include "base/counters.h"
#include "base/digest.h"
#include "base/files.h"
#include "base/interrupt.h"
#include "base/log.h"
#include "ir/transplant.h"

namespace supple {

Block::Block(const Graph& graph, Settings settings, Pipeline& pipeline)
    : settings_(std::move(settings)) {
  graph_ = with_own_sizes(graph);
  general_.graph = pipeline.lower(graph_);
  PlanDraft draft = plan_graph(general_.graph, settings_.machine.target);
  concretizer_.emplace(general_.graph, draft.plan);
  finish(general_, std::move(draft));
  log_event(strformat("{}: a general plan, for any sizes", settings_.source));
  if (concretizer_->may_broadcast()) concretize({});
}

void Block::finish(CompiledPlan& variant, PlanDraft draft) const {
  if (const std::filesystem::path& folder = settings_.passes.dump_dir; !folder.empty()) {
    for (const Kernel& kernel : draft.kernels) {
      const std::string text = to_string(kernel);
      write_file(folder / strformat("kernel-{}.txt", digest(text).substr(0, 8)), text);
    }
  }
  std::vector<std::string> images =
      settings_.code->obtain(draft.kernels, settings_.machine.threads);
  variant.kernels = std::move(draft.kernels);
  variant.notes = std::move(draft.notes);
  variant.lifetimes = std::move(draft.lifetimes);
  variant.executor =
      std::make_unique<Executor>(std::move(draft.plan), std::move(images), settings_.machine);
  ++counters().concretizations;
}

const CompiledPlan* Block::find(std::string_view facts) const {
  for (const auto& variant : std::span(variants_).first(variant_count_)) {
    if (variant->facts == facts) return variant.get();
  }
  return nullptr;
}

const CompiledPlan& Block::usual() const {
  const CompiledPlan* variant = find({});
  return variant != nullptr && variant->executor ? *variant : general_;
}

std::vector<const Executor*> Block::plans() const {
  const Executor* first = usual().executor.get();
  const Executor* last = general_.executor.get();
  return first == last ? std::vector{last} : std::vector{first, last};
}

std::vector<const CompiledPlan*> Block::variants() const {
  std::vector<const CompiledPlan*> found = {&general_};
  for (const auto& variant : std::span(variants_).first(variant_count_)) {
    if (variant->executor) found.push_back(variant.get());
  }
  return found;
}

std::unique_ptr<CompiledPlan> Block::make_variant(std::string_view facts) const {
  auto variant = std::make_unique<CompiledPlan>();
  variant->facts = facts;
  // The host's check may wait for a lock of its own, whose holder may be waiting for ours.
  const ScopedInterruptCheck none(nullptr);
  try {
    PipelineOptions quiet = settings_.passes;
    quiet.dump_dir.clear();
    variant->graph = Pipeline(quiet).lower(concretizer_->concretize(graph_, facts));
    finish(*variant, plan_graph(variant->graph, settings_.machine.target));
  } catch (const Error& error) {
    rethrow_if_internal(error);
    // No call need have the facts that were asked for, and then they contradict the checks.
    variant->executor.reset();
  }
  return variant;
}

const CompiledPlan* Block::concretize(std::string_view facts) const {
  if (variant_count_ == max_variants) return nullptr;
  std::unique_lock lock(mutex_);
  if (const CompiledPlan* known = find(facts); known != nullptr || variant_count_ == max_variants)
    return known;
  variants_[variant_count_] = make_variant(facts);
  const CompiledPlan* made = variants_[variant_count_++].get();
  std::string event = strformat("{}: a new plan, because {}", settings_.source,
                                concretizer_->describe(graph_, facts));
  if (variant_count_ == max_variants) event += "; the general plan serves any other such call";
  lock.unlock();
  if (made->executor) log_event(event);
  return made;
}

bool Block::run(std::span<const Tensor> inputs, std::span<Tensor> outputs, Misfit misfit) const {
  Executor::Run call(*general_.executor);
  if (!call.bind(inputs, misfit)) return false;
  Facts facts;
  concretizer_->observe(inputs, call.values(), facts);
  if (!facts.bytes().empty() || concretizer_->may_broadcast()) {
    const CompiledPlan* variant = find(facts.bytes());
    if (variant == nullptr) variant = concretize(facts.bytes());
    if (variant != nullptr && variant->executor) {
      std::span<const Tensor> given = inputs;
      if (concretizer_->changes_inputs(facts.bytes())) {
        concretizer_->adapt(facts.bytes(), inputs, call.values(), call.spare_tensors());
        given = call.spare_tensors();
      }
      if (variant->executor->run(given, outputs, Misfit::decline)) return true;
    }
  }
  call.run(inputs, outputs);
  return true;
}

}  // namespace supple

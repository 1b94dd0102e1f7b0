#include "driver/block.h"

#include "base/counters.h"
#include "base/digest.h"
#include "base/files.h"
#include "base/interrupt.h"
#include "base/log.h"
#include "ir/transplant.h"
#include "plan/signature.h"

namespace supple {

Block::Block(const Graph& graph, Settings settings, Pipeline& pipeline)
    : settings_(std::move(settings)) {
  graph_ = with_own_sizes(graph);
  Plan signature{.target = settings_.machine.target};
  plan_signature(graph_, signature);
  concretizer_.emplace(graph_, signature);
  // Where sizes may broadcast, each kind of call gets its own plan, and the general one rarely
  // runs. It is the one whose passes are dumped, though.
  if (concretizer_->may_broadcast() && !signature.target.is_gpu() &&
      settings_.passes.dump_dir.empty()) {
    signature_ = std::make_unique<Executor>(std::move(signature), std::vector<std::string>(),
                                            settings_.machine);
    if (variant_for({}) == nullptr) static_cast<void>(general());
    return;
  }
  general_.graph = pipeline.lower(graph_);
  PlanDraft draft = plan_graph(general_.graph, settings_.machine.target);
  concretizer_.emplace(general_.graph, draft.plan);
  finish(general_, std::move(draft));
  has_general_ = true;
  log_general();
  if (concretizer_->may_broadcast()) concretize({});
}

void Block::log_general() const {
  log_event(strformat("{}: a general plan, for any sizes", settings_.source));
}

const CompiledPlan& Block::general() const {
  if (has_general_) return general_;
  {
    const ScopedInterruptCheck none(nullptr);  // As in `concretize`.
    const std::lock_guard lock(mutex_);
    if (has_general_) return general_;
    general_.graph = Pipeline(settings_.passes).lower(graph_);
    finish(general_, plan_graph(general_.graph, settings_.machine.target));
    has_general_ = true;
  }
  log_general();
  return general_;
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
  const Executor* last = general().executor.get();
  return first == last ? std::vector{last} : std::vector{first, last};
}

std::vector<const CompiledPlan*> Block::variants() const {
  std::vector<const CompiledPlan*> found;
  if (has_general_) found.push_back(&general_);
  for (const auto& variant : std::span(variants_).first(variant_count_)) {
    if (variant->executor) found.push_back(variant.get());
  }
  return found;
}

std::unique_ptr<CompiledPlan> Block::make_variant(std::string_view facts) const {
  auto variant = std::make_unique<CompiledPlan>();
  variant->facts = facts;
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
  // The host's check may wait for a lock of its own, whose holder may be waiting for ours. Nobody
  // else has the block while its first plan is made.
  std::optional<ScopedInterruptCheck> none;
  if (has_general_ || variant_count_ > 0) none.emplace(nullptr);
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

const Executor* Block::variant_for(std::string_view facts) const {
  if (facts.empty() && !concretizer_->may_broadcast()) return nullptr;
  const CompiledPlan* variant = find(facts);
  if (variant == nullptr) variant = concretize(facts);
  return variant != nullptr ? variant->executor.get() : nullptr;
}

const Executor* Block::plan_for(std::span<const Tensor> inputs) const {
  Executor::Run call(binder());
  if (!call.bind(inputs, Misfit::decline)) return nullptr;
  Facts facts;
  concretizer_->observe(inputs, call.values(), facts);
  if (concretizer_->changes_inputs(facts.bytes())) return nullptr;
  const Executor* variant = variant_for(facts.bytes());
  return variant != nullptr ? variant : general().executor.get();
}

bool Block::run(std::span<const Tensor> inputs, std::span<Tensor> outputs, Misfit misfit) const {
  Executor::Run call(binder());
  if (!call.bind(inputs, misfit)) return false;
  Facts facts;
  concretizer_->observe(inputs, call.values(), facts);
  if (const Executor* variant = variant_for(facts.bytes())) {
    std::span<const Tensor> given = inputs;
    if (concretizer_->changes_inputs(facts.bytes())) {
      concretizer_->adapt(facts.bytes(), inputs, call.values(), call.spare_tensors());
      given = call.spare_tensors();
    }
    if (variant->run(given, outputs, Misfit::decline)) return true;
  }
  if (signature_) return general().executor->run(inputs, outputs, misfit);
  call.run(inputs, outputs);
  return true;
}

}  // namespace supple

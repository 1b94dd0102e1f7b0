#include "driver/block.h"

#include "base/counters.h"
#include "base/digest.h"
#include "base/files.h"
#include "ir/transplant.h"

namespace supple {

Block::Block(const Graph& graph, Settings settings, Pipeline& pipeline)
    : settings_(std::move(settings)) {
  // With sizes of its own, it shares nothing that changes with the graph that it came from.
  graph_ = freeze_inputs(graph, std::vector<std::optional<Tensor>>(graph.inputs().size()));
  general_.graph = pipeline.lower(graph_);
  Blueprint blueprint = plan_graph(general_.graph, settings_.isa);
  concretizer_.emplace(general_.graph, blueprint.plan);
  finish(general_, std::move(blueprint));
  if (concretizer_->may_broadcast()) concretize({});
}

void Block::finish(Variant& variant, Blueprint blueprint) const {
  if (const std::filesystem::path& folder = settings_.passes.dump_dir; !folder.empty()) {
    for (const Kernel& kernel : blueprint.kernels) {
      const std::string text = to_string(kernel);
      write_file(folder / strformat("kernel-{}.txt", digest(text).substr(0, 8)), text);
    }
  }
  ExecutableCode code(settings_.code->obtain(blueprint.kernels, settings_.threads));
  variant.notes = std::move(blueprint.notes);
  variant.lifetimes = std::move(blueprint.lifetimes);
  variant.executor =
      std::make_unique<Executor>(std::move(blueprint.plan), std::move(code), settings_.threads);
  ++counters().concretizations;
}

const Variant* Block::find(std::string_view facts) const {
  for (const auto& variant : std::span(variants_).first(variant_count_)) {
    if (variant->facts == facts) return variant.get();
  }
  return nullptr;
}

const Variant& Block::usual() const {
  const Variant* variant = find({});
  return variant != nullptr && variant->executor ? *variant : general_;
}

const Variant* Block::concretize(std::string_view facts) const {
  if (variant_count_ == max_variants) return nullptr;
  const std::lock_guard lock(mutex_);
  if (const Variant* known = find(facts); known != nullptr || variant_count_ == max_variants)
    return known;
  auto variant = std::make_unique<Variant>();
  variant->facts = facts;
  try {
    PipelineOptions quiet = settings_.passes;
    quiet.dump_dir.clear();
    variant->graph = Pipeline(quiet).lower(concretizer_->concretize(graph_, facts));
    finish(*variant, plan_graph(variant->graph, settings_.isa));
  } catch (const Error&) {
    // No call need have the facts that were asked for, and then they contradict the checks.
    variant->executor.reset();
  }
  variants_[variant_count_] = std::move(variant);
  return variants_[variant_count_++].get();
}

bool Block::run(std::span<const Tensor> inputs, std::span<Tensor> outputs, Misfit misfit) const {
  Executor::Call call(*general_.executor);
  if (!call.bind(inputs, misfit)) return false;
  Facts facts;
  concretizer_->observe(inputs, call.values(), facts);
  if (!facts.bytes().empty() || concretizer_->may_broadcast()) {
    const Variant* variant = find(facts.bytes());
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

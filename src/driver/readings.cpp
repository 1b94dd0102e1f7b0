#include "driver/readings.h"

#include <algorithm>

#include "base/interrupt.h"
#include "base/log.h"
#include "driver/compile.h"

namespace supple {
namespace {

[[noreturn]] void refuse_unranked() {
  fail("the file leaves out the rank of an input, so the model is compiled only by a call");
}

/// Stands for the plans of a model that is imported only once a call gives its ranks.
class Unranked : public Runnable {
 public:
  bool run(std::span<const Tensor> /*inputs*/, std::span<Tensor> /*outputs*/,
           Misfit /*misfit*/) const override {
    refuse_unranked();
  }
  [[nodiscard]] const Executor* plan_for(std::span<const Tensor> /*inputs*/) const override {
    refuse_unranked();
  }
  [[nodiscard]] std::vector<const Executor*> plans() const override { refuse_unranked(); }
};

std::string describe_call(std::span<const Tensor> inputs, const std::vector<TensorInfo>& infos) {
  size_t position = 0;
  return join(inputs, ", ", [&](const Tensor& input) {
    return strformat("{} is {}", quote(infos[position++].name), input);
  });
}

/// Throws the error of the first check that the call fails, of those that need no data.
void make_entry_checks(const Graph& graph, std::span<const Tensor> inputs) {
  onnx::CallSizes sizes;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Shape& shape = graph.inputs()[i].declared.shape;
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      if (shape[axis].kind() == sym::Kind::symbol)
        sizes[shape[axis].node().name] = inputs[i].shape()[axis];
    }
  }
  for (const sym::Check& check : graph.checks()) {
    const std::optional<int64_t> lhs = onnx::size_in_call(check.constraint.lhs, sizes);
    const std::optional<int64_t> rhs = onnx::size_in_call(check.constraint.rhs, sizes);
    if (lhs && rhs && !sym::holds(check.constraint.relation, *lhs, *rhs))
      sym::fail_check(check, [&](Expr symbol) { return sizes.at(symbol.node().name); });
  }
}

}  // namespace

Readings::Readings(std::shared_ptr<const onnx::Rereadable> model, Settings settings)
    : model_(std::move(model)),
      settings_(std::move(settings)),
      first_(std::make_shared<Variant>(Variant{model_->shapes.usual_form(), model_->guesses})),
      variants_{first_} {}

Readings::Shared Readings::find(const onnx::CallForm& form, const std::vector<bool>& answers,
                                std::span<const Shared> tried) const {
  const std::lock_guard lock(listing_);
  for (const Shared& variant : variants_) {
    if (variant->form == form && std::ranges::count(tried, variant) == 0 &&
        variant->guesses.size() >= answers.size() &&
        std::ranges::equal(std::span(variant->guesses).first(answers.size()), answers, {},
                           &onnx::Guess::answer))
      return variant;
  }
  return nullptr;
}

void Readings::put_first(const Shared& variant) const {
  const std::lock_guard lock(listing_);
  std::erase(variants_, variant);
  variants_.insert(variants_.begin(), variant);
  if (variants_.size() > max_variants) variants_.pop_back();
  has_others_ = true;
}

Readings::Shared Readings::after(const Error& error, std::span<const Shared> tried,
                                 std::span<const Tensor> inputs,
                                 const std::vector<TensorInfo>& infos) const {
  const Variant& failed = *tried.back();
  if (inputs.size() != infos.size()) {
    fail("the program takes {} inputs ({}), but was given {}", infos.size(),
         join(infos, ", ", [](const TensorInfo& input) { return input.name; }), inputs.size());
  }
  const std::optional<onnx::CallForm> form = model_->shapes.form_of(inputs);
  if (!form && !failed.form)
    fail("the program takes {}, but {}", join(infos), describe_call(inputs, infos));
  const std::string_view message = error.what();
  const auto wrong = std::ranges::find_if(failed.guesses, [&](const onnx::Guess& guess) {
    return !guess.reason.empty() && message.find(guess.reason + ": ") != std::string_view::npos;
  });
  std::vector<bool> answers;
  if (wrong != failed.guesses.end())
    answers = onnx::answers_against(failed.guesses, wrong - failed.guesses.begin());
  if (!form || (answers.empty() && form == failed.form)) return nullptr;
  if (Shared known = find(*form, answers, tried)) return known;

  // The host's check may wait for a lock of its own, whose holder may be waiting for ours.
  const ScopedInterruptCheck none(nullptr);
  std::unique_lock lock(compiling_);
  if (Shared known = find(*form, answers, tried)) return known;
  onnx::Reading reading;
  try {
    reading = model_->read(inputs, answers);
    make_entry_checks(reading.graph, inputs);
  } catch (const Error& refusal) {
    rethrow_if_internal(refusal);
    // The first error names the inputs that should have agreed, or the scalar.
    if (answers.empty() && failed.form) return nullptr;
    fail_at("where " + describe_call(inputs, infos), refusal);
  }
  // The turns of a loop may each need another answer.
  const bool was_tried = std::ranges::any_of(tried, [&](const Shared& other) {
    return other->form == form && std::ranges::equal(other->guesses, reading.guesses, {},
                                                     &onnx::Guess::answer, &onnx::Guess::answer);
  });
  if (was_tried) return nullptr;
  auto made = std::make_shared<const Variant>(
      Variant{form, std::move(reading.guesses),
              compile(std::move(reading.graph), settings_, settings_.source)});
  put_first(made);
  lock.unlock();
  log_event(
      strformat("{}: a new import, because {}", settings_.source, describe_call(inputs, infos)));
  return made;
}

void Readings::run(const Program::State& first, std::span<const Tensor> inputs,
                   std::span<Tensor> outputs) const {
  Shared variant;
  if (has_others_) {
    if (const auto form = model_->shapes.form_of(inputs)) variant = find(*form, {}, {});
  }
  for (std::vector<Shared> tried;;) {
    try {
      (variant && variant->program ? *variant->program : first).run(inputs, outputs);
      if (variant) put_first(variant);
      return;
    } catch (const Error& error) {
      rethrow_if_internal(error);
      tried.push_back(variant ? variant : first_);
      variant = tried.size() < max_variants ? after(error, tried, inputs, first.inputs) : nullptr;
      if (!variant) throw;
    }
  }
}

std::shared_ptr<Program::State> compile_file(Graph graph, onnx::Source metadata, Settings settings,
                                             std::string source) {
  settings.source = source;
  const std::shared_ptr<const onnx::Rereadable> model = metadata.rereadable;
  std::shared_ptr<Program::State> state;
  if (model && !model->shapes.usual_form()) {
    state = std::make_shared<Program::State>(std::move(source), settings.machine);
    state->disabled_passes = settings.passes.disabled;
    state->has_unread_padding = settings.passes.has_unread_padding;
    state->inputs = model->inputs;
    state->outputs = model->outputs;
    state->routine = std::make_shared<Routine>();
    state->routine->blocks.push_back(std::make_unique<Unranked>());
  } else {
    state = compile(std::move(graph), settings, std::move(source));
  }
  state->label(metadata.labels);
  state->metadata = std::move(metadata);
  if (model) state->readings = std::make_shared<Readings>(model, std::move(settings));
  return state;
}

void expect_plans(const Program::State& program) {
  const std::shared_ptr<const onnx::Rereadable>& model = program.metadata.rereadable;
  if (model && !model->shapes.usual_form()) refuse_unranked();
}

}  // namespace supple

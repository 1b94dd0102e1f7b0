// From the blobs of a `.supple` file to a routine.
#include <algorithm>

#include "base/memory.h"
#include "base/panels.h"
#include "base/thread_pool.h"
#include "saved/schema.h"

namespace supple::saved {
namespace {

class SavedBlock : public Runnable {
 public:
  explicit SavedBlock(std::vector<std::unique_ptr<Executor>> plans) : plans_(std::move(plans)) {}

  bool run(std::span<const Tensor> inputs, std::span<Tensor> outputs,
           Misfit misfit) const override {
    return std::ranges::any_of(plans_, [&](const auto& plan) {
      return plan->run(inputs, outputs, plan == plans_.back() ? misfit : Misfit::decline);
    });
  }

  [[nodiscard]] const Executor* plan_for(std::span<const Tensor> inputs) const override {
    const auto found = std::ranges::find_if(plans_, [&](const auto& plan) {
      return Executor::Run(*plan).bind(inputs, Misfit::decline);
    });
    return found != plans_.end() ? found->get() : nullptr;
  }

  [[nodiscard]] std::vector<const Executor*> plans() const override {
    std::vector<const Executor*> found;
    for (const auto& plan : plans_) found.push_back(plan.get());
    return found;
  }

 private:
  std::vector<std::unique_ptr<Executor>> plans_;
};

class RoutineDecoder : public Decoder<RoutineDecoder> {
 public:
  RoutineDecoder(std::string_view bytes, const Container& file, std::vector<Tensor> weights,
                 const Machine& machine)
      : Decoder(bytes), file_(file), weights_(std::move(weights)), machine_(machine) {}

  using Decoder::get;
  void get(std::shared_ptr<Routine>& routine) {
    get(*(routine = std::make_shared<Routine>()));
    expect(!routine->blocks.empty());
  }
  static void get(action::CallHost& /*action*/) { expect(false); }

  void get(sym::Evaluator& sizes) {
    auto instructions = next<std::vector<sym::Evaluator::Instruction>>();
    sizes = {std::move(instructions), next<std::vector<int64_t>>()};
  }

  void get(std::unique_ptr<Runnable>& block) {
    auto plans = next<std::vector<std::unique_ptr<Executor>>>();
    expect(!plans.empty());
    block = std::make_unique<SavedBlock>(std::move(plans));
  }

  void get(std::unique_ptr<Executor>& executor) {
    auto plan = next<Plan>();
    expect(plan.target.runs_on(machine_.target));
    std::vector<std::string> images;
    for (const BlobId id : next<std::vector<BlobId>>()) images.emplace_back(file_.blob(id).bytes);
    executor = std::make_unique<Executor>(std::move(plan), std::move(images), machine_);
  }

  void get(const LibraryKernel*& kernel) { kernel = &find_library_kernel(next<std::string>()); }

  void get(const WeightFormat*& format) {
    const auto name = next<std::string>();
    if (name.empty()) return;
    const auto* found = std::ranges::find(weight_formats, name, &WeightFormat::name);
    if (found == weight_formats.end()) fail("there is no weight format {}", quote(name));
    format = *found;
  }

  void get(Tensor& tensor) {
    const auto position = next<size_t>();
    expect(position < weights_.size());
    tensor = weights_[position];
  }

 private:
  const Container& file_;
  std::vector<Tensor> weights_;
  const Machine& machine_;
};

Tensor mapped(const Container& file, BlobId id, DType dtype, const Dims& shape) {
  const MappedFile blob = file.blob(id);
  Tensor tensor = Tensor::borrow(dtype, shape, blob.bytes.data(), blob.owner);
  RoutineDecoder::expect(tensor.byte_count() == std::ssize(blob.bytes));
  return tensor;
}

Tensor read_weight(const Container& file, const Weight& weight) {
  RoutineDecoder::expect(is_dtype(static_cast<int64_t>(weight.dtype)));
  const std::span<const int64_t> shapes = weight.panel_shapes;
  if (shapes.empty()) return mapped(file, weight.blob, weight.dtype, Dims(weight.shape));
  RoutineDecoder::expect(shapes.size() == 6 && shapes[1] == shapes[4] &&
                         std::ranges::min(shapes) > 0);
  const Tensor stored = mapped(file, weight.blob, weight.dtype, Dims(shapes.last(3)));
  const int64_t bytes = Tensor::borrow(weight.dtype, Dims(weight.shape), nullptr).byte_count();
  RoutineDecoder::expect(
      Tensor::borrow(weight.dtype, Dims(shapes.first(3)), nullptr).byte_count() == bytes &&
      bytes <= stored.byte_count());
  const std::shared_ptr<std::byte> memory = allocate_pages(bytes);
  change_panel_width(stored, Tensor::borrow(weight.dtype, Dims(shapes.first(3)), memory.get()));
  return Tensor::borrow(weight.dtype, Dims(weight.shape), memory.get(), memory);
}

std::vector<Tensor> read_weights(const Container& file, BlobId list, int threads) {
  const auto weights = decode<std::vector<Weight>>(file.blob(list).bytes);
  std::vector<Tensor> tensors(weights.size());
  parallel_try(std::ssize(weights), threads,
               [&](int64_t i) { tensors[i] = read_weight(file, weights[i]); });
  return tensors;
}

}  // namespace

SavedProgram::SavedProgram(MappedFile bytes)
    : file(std::move(bytes)), contents(decode<Contents>(file.root().bytes)) {}

const Build* SavedProgram::find(Target machine) const {
  if (is_outdated()) return nullptr;
  const Build* best = nullptr;
  for (const Build& build : contents.builds) {
    const Target target = parse_target(build.target);
    // Of two that run here, the better needs all that the other does.
    if (target.runs_on(machine) && (best == nullptr || parse_target(best->target).runs_on(target)))
      best = &build;
  }
  return best;
}

const Build& SavedProgram::choose(Target machine) const {
  if (const Build* best = find(machine)) return *best;
  if (is_outdated()) {
    fail(
        "it is version {} of the format, whose code this runtime does not run: update it with "
        "`supple convert OLD.supple NEW.supple --target {}`",
        file.version(), machine);
  }
  fail(
      "it has code for {}, and none that runs on {}: load it on another device, or add the code "
      "with `supple convert --target {}`",
      join(contents.builds, " and ", [](const Build& build) { return build.target; }), machine,
      machine);
}

void SavedProgram::load(Callable& program) const {
  Machine& machine = program.machine;
  const Build& build = choose(machine.target);
  machine.target = parse_target(build.target);
  std::vector<Tensor> weights = read_weights(file, build.weights, machine.threads);
  const MappedFile bytes = file.blob(build.routine);
  program.routine = RoutineDecoder(bytes.bytes, file, std::move(weights), machine)
                        .next<std::shared_ptr<Routine>>();
  program.inputs = contents.inputs;
  program.outputs = contents.outputs;
  program.label(labels());
  release_mapped_pages(Tensor::borrow(DType::u8, {}, nullptr, bytes.owner));
}

}  // namespace supple::saved

// From a routine to the blobs of a `.supple` file.
#include <algorithm>
#include <map>

#include "base/panels.h"
#include "saved/schema.h"

namespace supple::saved {
namespace {

/// Finds the same panels in the widest form, which another target's build may have stored.
std::optional<Weight> find_wider(const ContainerWriter& file, const Tensor& panels,
                                 const WeightFormat& format, Isa isa) {
  const int64_t own = panel_width_of(isa) * format.word_terms;
  const int64_t wider = panel_width_of(Isa::avx512) * format.word_terms;
  if (own == wider || panels.element_count() == 0) return std::nullopt;
  const int64_t count = panels.shape()[0];
  const int64_t rows = panels.element_count() / count / own;
  const Tensor wide = Tensor::empty(panels.dtype(), {divide_up(count * own, wider), rows, wider});
  change_panel_width(Tensor::borrow(panels.dtype(), {count, rows, own}, panels.data()), wide);
  const std::optional<BlobId> blob = file.find(wide);
  if (!blob) return std::nullopt;
  return Weight{.blob = *blob, .panel_shapes = {count, rows, own, wide.shape()[0], rows, wider}};
}

class RoutineEncoder : public Encoder<RoutineEncoder> {
 public:
  explicit RoutineEncoder(ContainerWriter& file) : file_(file) {}

  using Encoder::put;
  void put(const std::shared_ptr<Routine>& routine) { put(*routine); }
  void put(const sym::Evaluator& sizes) {
    put(std::pair(sizes.instructions(), sizes.blank_values()));
  }
  static void put(const action::CallHost& /*action*/) {
    fail("cannot save an op that PyTorch runs for us");
  }

  void put(const std::unique_ptr<Runnable>& block) { put(block->plans()); }

  void put(const Executor* executor) {
    const Plan& plan = executor->plan();
    note_panels(plan);
    std::vector<BlobId> images;
    for (const std::string& image : executor->images()) images.push_back(file_.add(image));
    put(plan);
    put(images);
  }

  void put(const Tensor& tensor) {
    const auto key = std::pair(tensor.data(), to_string(tensor));
    const auto [entry, is_new] = positions_.try_emplace(key, tensors_.size());
    if (is_new) tensors_.push_back(tensor);
    put(entry->second);
  }

  void put(const LibraryKernel* kernel) { put(std::string(kernel->name)); }
  void put(const WeightFormat* format) { put(std::string(format != nullptr ? format->name : "")); }

  std::vector<Weight> store_weights(Isa isa) {
    std::vector<Weight> weights;
    for (const Tensor& tensor : tensors_) {
      const WeightFormat* format = panel_formats_[tensor.data()];
      const auto wider = format != nullptr ? find_wider(file_, tensor, *format, isa) : std::nullopt;
      Weight& weight = weights.emplace_back(wider ? *wider : Weight{.blob = file_.add(tensor)});
      weight.dtype = tensor.dtype();
      weight.shape = {tensor.shape().begin(), tensor.shape().end()};
    }
    return weights;
  }

 private:
  void note_panels(const Plan& plan) {
    for (const Step& step : plan.steps) {
      for (const Part& part : step.parts) {
        const auto* call = std::get_if<LibraryCall>(&part.work);
        if (call == nullptr) continue;
        for (const std::optional<Operand>& operand : call->arguments.operands) {
          if (operand && operand->format != nullptr)
            panel_formats_[plan.constants[plan.buffers[operand->buffer].position].data()] =
                operand->format;
        }
      }
    }
  }

  ContainerWriter& file_;
  std::vector<Tensor> tensors_;
  std::map<std::pair<std::byte*, std::string>, size_t> positions_;
  std::map<std::byte*, const WeightFormat*> panel_formats_;
};

}  // namespace

Build add_build(ContainerWriter& file, const Routine& routine, std::string explanation) {
  RoutineEncoder encoder(file);
  encoder.put(routine);
  const Target target = routine.blocks[0]->plans()[0]->plan().target;
  return {.target = to_string(target),
          .explanation = file.add(std::move(explanation)),
          .weights = file.add(encode(encoder.store_weights(target.isa))),
          .routine = file.add(encoder.take())};
}

std::vector<MappedFile> finish_program(ContainerWriter& file, const Contents& contents) {
  return file.finish(file.add(encode(contents)));
}

}  // namespace supple::saved

// From a routine to the blobs of a `.supple` file.
#include <algorithm>
#include <cstring>
#include <map>

#include "base/panels.h"
#include "saved/schema.h"

namespace supple::saved {
namespace {

/// The matrix that packs to just these panels, if there is one with so many columns.
std::optional<Tensor> matrix_of(const Tensor& weight, int64_t columns) {
  if (weight.rank() < 3 || weight.element_count() == 0) return std::nullopt;
  const int64_t count = weight.shape()[0];
  const int64_t width = weight.shape().end()[-1];
  if (divide_up(columns, width) != count) return std::nullopt;
  const Dims shape = {count, weight.element_count() / count / width, width};
  const Tensor matrix =
      unpack_panels(Tensor::borrow(weight.dtype(), shape, weight.data()), columns);
  const Tensor again = Tensor::empty(weight.dtype(), shape);
  pack_panels(matrix, again);
  if (std::memcmp(again.data(), weight.data(), weight.byte_count()) != 0) return std::nullopt;
  return matrix;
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

  /// Panels are stored unpacked, so that the graph and all targets share one copy.
  std::vector<Weight> store_weights() {
    std::vector<Weight> weights;
    for (const Tensor& tensor : tensors_) {
      const int64_t columns = panel_columns_[tensor.data()];
      const std::optional<Tensor> matrix = matrix_of(tensor, columns);
      weights.push_back({tensor.dtype(),
                         {tensor.shape().begin(), tensor.shape().end()},
                         file_.add(matrix.value_or(tensor)),
                         matrix ? std::optional(columns) : std::nullopt});
    }
    return weights;
  }

 private:
  void note_panels(const Plan& plan) {
    const auto note = [&](BufferId id, Slot columns) {
      panel_columns_[plan.constants[plan.buffers[id].position].data()] =
          plan.sizes.blank_values()[columns];
    };
    for (const Step& step : plan.steps) {
      for (const Part& part : step.parts) {
        const auto* matmul = std::get_if<MatmulWork>(&part.work);
        if (matmul != nullptr && matmul->rhs_is_packed) note(matmul->rhs.buffer, matmul->columns);
        const auto* convolution = std::get_if<ConvolutionWork>(&part.work);
        if (convolution == nullptr) continue;
        if (convolution->is_packed) note(convolution->filters.buffer, convolution->filter_count);
        if (convolution->transformed) note(*convolution->transformed, convolution->filter_count);
      }
    }
  }

  ContainerWriter& file_;
  std::vector<Tensor> tensors_;
  std::map<std::pair<std::byte*, std::string>, size_t> positions_;
  std::map<std::byte*, int64_t> panel_columns_;
};

}  // namespace

Build add_build(ContainerWriter& file, const Routine& routine, std::string explanation) {
  RoutineEncoder encoder(file);
  encoder.put(routine);
  return {.target = to_string(routine.blocks[0]->plans()[0]->plan().target),
          .explanation = file.add(std::move(explanation)),
          .weights = file.add(encode(encoder.store_weights())),
          .routine = file.add(encoder.take())};
}

std::vector<MappedFile> finish_program(ContainerWriter& file, const Contents& contents) {
  return file.finish(file.add(encode(contents)));
}

}  // namespace supple::saved

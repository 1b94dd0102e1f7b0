#include "weight_watch.h"

#include <algorithm>

#include "base/digest.h"
#include "base/integers.h"
#include "base/reach.h"
#include "base/text.h"
#include "base/thread_pool.h"

namespace supple::python {
namespace {

/// A search for the other users of a storage takes about as long as reading this much.
constexpr int64_t search_bytes = 256 << 20;
/// And a visit to a weight, whatever its size, as this much.
constexpr int64_t visit_bytes = 4096;

int64_t refresh_count = 0;

/// Sealing may move a tensor, so what the call has seen of it is forgotten.
template <class Weights>
std::vector<std::shared_ptr<Seal>> seal_inputs(const Weights& weights, std::span<CallInput> inputs,
                                               bool may_search) {
  std::vector<nb::handle> tensors;
  tensors.reserve(weights.size());
  for (const auto* weight : weights) {
    tensors.push_back(inputs[weight->input].object);
    inputs[weight->input].view.reset();
  }
  return seal_all(tensors, may_search);
}

}  // namespace

std::string fingerprint(const Tensor& tensor, int threads) {
  std::string print =
      strformat("{} {} {} ", tensor, tensor.strides(), static_cast<void*>(tensor.data()));
  if (tensor.element_count() == 0) return print;
  const auto [begin, end] = reach_of(tensor);
  const int64_t width = size_of(tensor.dtype());
  const std::string_view bytes(tensor.data<char>() + begin * width, (end - begin) * width);
  constexpr int64_t piece_bytes = 128 << 10;
  std::vector<std::string> pieces(divide_up(std::ssize(bytes), piece_bytes));
  parallel_try(std::ssize(pieces), threads,
               [&](int64_t i) { pieces[i] = digest(bytes.substr(i * piece_bytes, piece_bytes)); });
  for (const std::string& piece : pieces) print += piece;
  return print;
}

void WeightWatch::refresh_all() { ++refresh_count; }

WeightWatch::WeightWatch(std::span<const size_t> positions, std::span<CallInput> inputs,
                         int threads)
    : weights_(positions.size()),
      constants_(inputs.size()),
      threads_(threads),
      refreshes_(refresh_count),
      patience_(search_bytes) {
  std::vector<Weight*> all;
  for (size_t i = 0; i < positions.size(); ++i) {
    weights_[i].input = positions[i];
    all.push_back(&weights_[i]);
  }
  const std::vector<std::shared_ptr<Seal>> seals = seal_inputs(all, inputs, true);
  for (size_t i = 0; i < seals.size(); ++i) {
    Weight& weight = weights_[i];
    CallInput& input = inputs[weight.input];
    if (!seals[i] || input.look() == nullptr || !take_snapshot(input.object, weight.snapshot))
      continue;
    // The storage is held and not a tensor on it, which would look like a stranger's view.
    const Tensor seen = borrow(*input.look());
    constants_[weight.input] = Tensor::borrow(seen.dtype(), seen.shape(), seen.data(),
                                              keep(input.object.attr("untyped_storage")()))
                                   .view(seen.shape(), seen.strides());
    weight.seal = seals[i];
    weight.storage = storage_of(input.object);
    weight.fingerprint = fingerprint(seen, threads_);
  }
}

std::optional<WeightWatch::Change> WeightWatch::examine(std::span<Weight* const> suspects,
                                                        std::span<CallInput> inputs) {
  for (Weight* weight : suspects) {
    CallInput& input = inputs[weight->input];
    const DLTensor* view = input.look();
    if (view == nullptr || storage_of(input.object) != weight->storage ||
        fingerprint(borrow(*view), threads_) != weight->fingerprint)
      return Change{Change::Kind::edited, weight->input};
    weight->seal = seal_on(input.object);
    take_snapshot(input.object, weight->snapshot);
  }
  return std::nullopt;
}

std::optional<WeightWatch::Change> WeightWatch::reconsider(std::span<CallInput> inputs) {
  unsealed_bytes_ = 0;
  std::vector<Weight*> unsealed;
  for (Weight& weight : weights_) {
    if (!weight.seal) unsealed.push_back(&weight);
  }
  const std::vector<std::shared_ptr<Seal>> seals = seal_inputs(unsealed, inputs, true);
  std::vector<Weight*> sealed;
  for (size_t i = 0; i < seals.size(); ++i) {
    const size_t input = unsealed[i]->input;
    if (constants_[input].has_value() != (seals[i] != nullptr))
      return Change{seals[i] ? Change::Kind::sealable : Change::Kind::exposed, input};
    if (seals[i]) sealed.push_back(unsealed[i]);
  }
  // What has refused a seal again will probably keep doing so.
  if (sealed.empty()) patience_ *= 2;
  return examine(sealed, inputs);
}

std::optional<WeightWatch::Change> WeightWatch::find_change(std::span<CallInput> inputs) {
  if (refreshes_ != refresh_count) return Change{Change::Kind::refreshed};
  std::vector<Weight*> suspects;
  std::vector<Weight*> broken;
  for (Weight& weight : weights_) {
    CallInput& input = inputs[weight.input];
    if (weight.seal) {
      if (is_plain_tensor(input.object) && matches_snapshot(input.object, weight.snapshot) &&
          weight.seal->is_intact(input.object))
        continue;
      broken.push_back(&weight);
    } else if (const DLTensor* view = input.look()) {
      unsealed_bytes_ += visit_bytes + borrow(*view).byte_count();
    }
    if (constants_[weight.input]) suspects.push_back(&weight);
  }
  if (!suspects.empty()) {
    // Sealed before they are read, so that no write falls between the two.
    const std::vector<std::shared_ptr<Seal>> seals = seal_inputs(broken, inputs, false);
    if (const std::optional<Change> change = examine(suspects, inputs)) return change;
  }
  return unsealed_bytes_ < patience_ ? std::nullopt : reconsider(inputs);
}

}  // namespace supple::python

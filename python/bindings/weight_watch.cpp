#include "weight_watch.h"

#include <algorithm>
#include <utility>

namespace supple::python {
namespace {

std::int64_t refresh_count = 0;

}  // namespace

void WeightWatch::refresh_all() { ++refresh_count; }

WeightWatch::WeightWatch(const aten::Imported& imported, std::span<const size_t> written,
                         std::span<CallInput> inputs)
    : is_weight_(inputs.size()) {
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Input& input = imported.graph.inputs()[i];
    const bool is_statistic = imported.statistics.contains(input.name);
    is_weight_[i] = (is_statistic || is_parameter(inputs[i].object)) &&
                    version_of(inputs[i].object) && static_dims(input.declared.shape) &&
                    std::ranges::count(written, i) == 0;
    if (is_weight_[i]) weights_.push_back(i);
    if (is_weight_[i] && is_statistic) statistics_.emplace_back(i, "");
  }
}

bool WeightWatch::statistics_are_unchanged(std::span<CallInput> inputs) {
  bool unchanged = true;
  for (auto& [input, noted] : statistics_) {
    const dlpack::View* view = inputs[input].look();
    const Tensor now = view != nullptr && !device_of(*view).is_gpu()
                           ? borrow(*view).dense()
                           : Tensor::empty(DType::u8, {0});
    const std::string_view bytes(now.data<char>(), now.byte_count());
    if (bytes == noted) continue;
    noted = bytes;
    if (!changed_) changed_ = input;
    unchanged = false;
  }
  return unchanged;
}

bool WeightWatch::snapshots_agree(std::span<CallInput> inputs) const {
  TensorSnapshot now;
  const auto agrees = [&](size_t input, const TensorSnapshot& before) {
    return take_snapshot(inputs[input].object, now) && now == before;
  };
  return refreshes_ == refresh_count && std::ranges::equal(weights_, snapshots_, agrees);
}

bool WeightWatch::weights_are_unchanged(std::span<CallInput> inputs) {
  const auto is_tensor = [&](size_t input) { return is_plain_tensor(inputs[input].object); };
  if (std::ranges::all_of(weights_, is_tensor) && snapshots_agree(inputs)) return true;
  snapshots_.clear();
  size_t next = 0;
  bool unchanged = true;
  const auto note = [&](std::int64_t word) {
    if (next == fingerprint_.size()) fingerprint_.push_back(~word);
    unchanged &= std::exchange(fingerprint_[next++], word) == word;
  };
  const bool was_refreshed = std::exchange(refreshes_, refresh_count) != refresh_count;
  for (const size_t i : weights_) {
    dlpack::View view;
    const auto version =
        look_at(inputs[i].object, view) ? version_of(inputs[i].object) : std::nullopt;
    if (!version) {
      fingerprint_.clear();
      changed_ = i;
      return false;
    }
    if (TensorSnapshot snapshot; take_snapshot(inputs[i].object, snapshot))
      snapshots_.push_back(snapshot);
    note(*version);
    note(reinterpret_cast<std::intptr_t>(inputs[i].object.ptr()));
    note(reinterpret_cast<std::intptr_t>(view.data) + static_cast<std::int64_t>(view.byte_offset));
    note(view.dtype.code << 16 | view.dtype.bits << 8 | view.ndim);
    for (int axis = 0; axis < view.ndim; ++axis) {
      note(view.shape[axis]);
      note(view.strides[axis]);
    }
    if (!unchanged && !changed_) changed_ = i;
  }
  return unchanged && !was_refreshed;
}

bool WeightWatch::are_unchanged(std::span<CallInput> inputs) {
  if (weights_.empty()) return true;
  changed_.reset();
  const bool has_same_statistics = statistics_are_unchanged(inputs);
  return weights_are_unchanged(inputs) && has_same_statistics;
}

}  // namespace supple::python

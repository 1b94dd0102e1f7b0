#include "formats/onnx/call_forms.h"

#include <algorithm>
#include <set>

#include "formats/onnx/input_sizes.h"
#include "formats/onnx/string_codes.h"

namespace supple::onnx {

StatedShapes::StatedShapes(const std::vector<ValueInfo>& inputs) {
  std::map<std::string_view, size_t> numbers;
  for (const ValueInfo& input : inputs) {
    std::optional<std::vector<Axis>>& shape = shapes_.emplace_back();
    if (!input.shape) continue;
    shape.emplace();
    for (const Dimension& size : *input.shape) {
      Axis& axis = shape->emplace_back(Axis{size.value});
      if (!stated_name(size).empty())
        axis.name = numbers.try_emplace(size.name, numbers.size()).first->second;
    }
  }
}

std::optional<CallForm> StatedShapes::usual_form() const {
  CallForm form;
  std::map<size_t, size_t> firsts;
  for (const auto& shape : shapes_) {
    if (!shape) return std::nullopt;
    form.ranks.push_back(shape->size());
    if (shape->empty()) form.are_single.push_back(true);
    for (const Axis& axis : *shape) {
      if (axis.name)
        form.equals.push_back(firsts.try_emplace(*axis.name, form.equals.size()).first->second);
    }
  }
  return form;
}

std::optional<CallForm> StatedShapes::form_of(std::span<const Tensor> call) const {
  if (call.size() != shapes_.size()) return std::nullopt;
  CallForm form;
  std::map<std::pair<size_t, int64_t>, size_t> firsts;
  for (size_t i = 0; i < call.size(); ++i) {
    form.ranks.push_back(call[i].rank());
    if (!shapes_[i]) continue;
    if (shapes_[i]->empty()) {
      form.are_single.push_back(call[i].element_count() == 1);
      continue;
    }
    if (shapes_[i]->size() != call[i].rank()) return std::nullopt;
    for (size_t position = 0; position < call[i].rank(); ++position) {
      const Axis& axis = (*shapes_[i])[position];
      const int64_t size = call[i].shape()[position];
      if (axis.size >= 0 && axis.size != size) return std::nullopt;
      if (!axis.name) continue;
      const auto first = firsts.try_emplace({*axis.name, size}, form.equals.size()).first;
      form.equals.push_back(first->second);
    }
  }
  return form;
}

std::vector<ValueInfo> with_ranks_of(std::span<const Tensor> call, std::vector<ValueInfo> inputs) {
  for (size_t i = 0; i < call.size(); ++i) {
    if (inputs[i].shape && !inputs[i].shape->empty()) continue;
    // What stands for a scalar nearly always has one element, which is worth knowing.
    const bool is_scalar = inputs[i].shape.has_value() && call[i].element_count() == 1;
    inputs[i].shape.emplace(call[i].rank(), Dimension{is_scalar ? 1 : -1});
  }
  return inputs;
}

bool has_several_forms(const std::vector<ValueInfo>& inputs) {
  std::set<std::string_view> names;
  for (const ValueInfo& input : inputs) {
    if (!input.shape || input.shape->empty()) return true;
    for (const Dimension& size : *input.shape) {
      if (!stated_name(size).empty() && !names.insert(size.name).second) return true;
    }
  }
  return false;
}

std::vector<TensorInfo> stated_infos(const std::vector<ValueInfo>& values) {
  std::vector<TensorInfo> infos;
  for (const ValueInfo& value : values) {
    TensorInfo& info = infos.emplace_back(TensorInfo{std::string(value.name)});
    if (value.data_type != 0) info.dtype = input_dtype(value.data_type);
    for (const Dimension& size : value.shape.value_or(std::vector<Dimension>())) {
      if (size.value >= 0) {
        info.shape.emplace_back(size.value);
      } else {
        info.shape.emplace_back(size.name.empty() ? "?" : std::string(size.name));
      }
    }
  }
  return infos;
}

}  // namespace supple::onnx

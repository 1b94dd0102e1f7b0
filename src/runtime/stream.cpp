#include "runtime/stream.h"

#include <algorithm>

#include "base/fail.h"
#include "runtime/callable.h"
#include "runtime/room.h"

namespace supple {
namespace {

/// A merged decoder gives a tensor with no batch for each part of its cache that has not changed.
bool stands_for_unchanged(const Tensor& output, const Tensor& input) {
  return output.rank() > 1 && input.rank() > 1 && output.shape()[0] == 0 &&
         input.element_count() > 0;
}

}  // namespace

Stream::Stream(std::vector<TensorInfo> inputs, std::vector<TensorInfo> outputs,
               std::span<const Link> links)
    : inputs_(std::move(inputs)),
      outputs_(std::move(outputs)),
      sources_(inputs_.size()),
      state_(inputs_.size()) {
  for (const auto& [from, to] : links) {
    const size_t output = position_named(outputs_, from, "output");
    const size_t input = position_named(inputs_, to, "input");
    if (sources_[input]) fail("two outputs are carried to the input {}", quote(to));
    if (outputs_[output].dtype != inputs_[input].dtype ||
        outputs_[output].shape.size() != inputs_[input].shape.size())
      fail("cannot carry the output {} to the input {}", outputs_[output], inputs_[input]);
    sources_[input] = output;
  }
  for (size_t i = 0; i < inputs_.size(); ++i) {
    if (!sources_[i]) free_inputs_.push_back(i);
  }
  for (size_t i = 0; i < outputs_.size(); ++i) {
    if (std::ranges::count(sources_, std::optional(i)) == 0) free_outputs_.push_back(i);
  }
}

Tensor Stream::first_state(size_t input, std::span<const std::optional<Tensor>> given) const {
  const auto find_size = [&](const TensorInfo::Size& size) -> std::optional<int64_t> {
    if (const auto* fixed = std::get_if<int64_t>(&size)) return *fixed;
    for (const size_t other : free_inputs_) {
      const auto& declared = inputs_[other].shape;
      const size_t axis = std::ranges::find(declared, size) - declared.begin();
      if (axis < std::min(declared.size(), given[other]->rank()))
        return given[other]->shape()[axis];
    }
    return std::nullopt;
  };
  const TensorInfo& info = inputs_[input];
  Dims shape;
  for (size_t axis = 0; axis < info.shape.size(); ++axis) {
    const TensorInfo::Size& next = outputs_[sources_[input].value()].shape[axis];
    shape.push_back(find_size(info.shape[axis]).value_or(find_size(next).value_or(0)));
  }
  Tensor zeros = Tensor::empty(info.dtype, shape);
  std::fill_n(zeros.data(), zeros.byte_count(), std::byte{0});
  return zeros;
}

std::vector<Tensor> Stream::step(std::span<const std::optional<Tensor>> given, RunProgram run) {
  for (const size_t i : free_inputs_) {
    if (!given[i]) fail("input {} is missing", quote(inputs_[i].name));
  }
  std::vector<Tensor> inputs;
  inputs.reserve(inputs_.size());
  for (size_t i = 0; i < inputs_.size(); ++i) {
    const std::optional<Tensor>& passed = given[i];
    const std::optional<Tensor>& kept = state_[i];
    if (passed) {
      inputs.push_back(*passed);
    } else {
      // A copy of `kept` would be a second holder, and then it could not grow in place.
      inputs.push_back(kept ? given_up(*kept) : given_up(first_state(i, given)));
    }
  }
  std::vector<Tensor> outputs(outputs_.size());
  run(inputs, outputs);

  std::vector<Tensor> results;
  for (const size_t i : free_outputs_)
    results.push_back(is_in_room(outputs[i]) ? outputs[i].clone() : outputs[i]);
  std::vector<std::optional<Tensor>> next(inputs_.size());
  for (size_t i = 0; i < inputs_.size(); ++i) {
    const std::optional<size_t> source = sources_[i];
    if (!source) continue;
    next[i] = outputs[*source];
    if (stands_for_unchanged(outputs[*source], inputs[i]))
      next[i] = given[i] ? inputs[i].clone() : inputs[i];
  }
  state_ = std::move(next);
  return results;
}

void Stream::reset() { std::ranges::fill(state_, std::nullopt); }

}  // namespace supple

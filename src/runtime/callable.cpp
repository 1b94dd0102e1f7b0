#include "runtime/callable.h"

#include <algorithm>

#include "base/fail.h"
#include "supple/gpu.h"

namespace supple {
namespace {

bool is_narrow(const Tensor& given, const TensorInfo& input) {
  return stands_for_wider(given.dtype(), input.dtype) && !given.device().is_gpu() &&
         (given.data() != nullptr || given.element_count() == 0);
}

}  // namespace

size_t position_named(std::span<const TensorInfo> tensors, std::string_view name,
                      std::string_view kind) {
  const auto found = std::ranges::find(tensors, name, &TensorInfo::name);
  if (found == tensors.end()) {
    fail("there is no {} named {}; the {}s are {}", kind, quote(name), kind,
         join(tensors, ", ", [](const TensorInfo& info) { return quote(info.name); }));
  }
  return found - tensors.begin();
}

void Callable::widen_ids(std::span<Tensor> given) const {
  for (size_t i = 0; i < std::min(given.size(), inputs.size()); ++i) {
    if (!is_narrow(given[i], inputs[i])) continue;
    const Tensor narrow = given[i].dense();
    given[i] = Tensor::empty(DType::i64, narrow.shape());
    std::copy_n(narrow.data<std::int32_t>(), narrow.element_count(), given[i].data<int64_t>());
  }
}

void Callable::check_output_count(size_t count) const {
  if (count != outputs.size())
    fail("the program has {} outputs, but was given room for {}", outputs.size(), count);
}

void Callable::run(std::span<const Tensor> given, std::span<Tensor> results) const {
  check_output_count(results.size());
  const std::less<> before;
  if (before(given.data(), results.data() + results.size()) &&
      before(results.data(), given.data() + given.size())) {
    fail("the inputs and the slots for the outputs overlap");
  }
  std::vector<Tensor> widened;
  if (given.size() == inputs.size() && !std::ranges::equal(given, inputs, std::not_fn(is_narrow))) {
    widened.assign(given.begin(), given.end());
    widen_ids(widened);
    given = widened;
  }
  routine->run(given, results, Misfit::raise);
  if (!machine.device.is_gpu()) return;
  const bool stays = std::ranges::any_of(given, &Device::is_gpu, &Tensor::device);
  for (Tensor& result : results) result = to_device(result, stays ? machine.device : Device());
}

}  // namespace supple

#include "fixed_layouts.h"

#include <ranges>

namespace supple::python {
namespace {

using Need = aten::FixedLayout::Need;

bool has_layout(CallInput& input, const aten::FixedLayout& layout) {
  const DLTensor* view = input.look();
  if (view == nullptr || view->ndim != std::ssize(layout.order)) return false;
  // DLPack may tidy the strides of axes of size 1.
  const nb::object strides =
      layout.need == Need::same_strides ? input.object.attr("stride")() : nb::object();
  std::int64_t count = 1;
  std::int64_t reach = 1;
  bool fits = true;
  for (const std::int64_t axis : layout.order | std::views::reverse) {
    const std::int64_t size = view->shape[axis];
    const std::int64_t stride = view->strides[axis];
    if (strides.is_valid() && nb::cast<std::int64_t>(strides[axis]) != count) return false;
    if (size > 1 && (layout.need == Need::no_overlap ? stride < reach : stride != count))
      fits = false;
    count *= size;
    reach += (size - 1) * stride;
  }
  return (fits || count == 0) &&
         (!layout.has_no_offset ||
          nb::cast<std::int64_t>(input.object.attr("storage_offset")()) == 0);
}

}  // namespace

const aten::FixedLayout* find_broken_layout(const aten::Imported& imported,
                                            std::span<CallInput> inputs) {
  for (const auto& [position, layout] : imported.fixed_layouts) {
    if (has_layout(inputs[position], layout) == layout.is_negated) return &layout;
  }
  return nullptr;
}

bool lies_densely(CallInput& tensor, aten::StorageUse use) {
  if (use == aten::StorageUse::none) return true;
  const DLTensor* view = tensor.look();
  if (view == nullptr) return false;
  const std::uint64_t order = stride_order(*view);
  std::int64_t expected = 1;
  for (int place = view->ndim - 1; place >= 0; --place) {
    const int axis = axis_at(order, place);
    if (view->shape[axis] > 1 && view->strides[axis] != expected) return false;
    expected *= view->shape[axis];
  }
  return use != aten::StorageUse::offsets ||
         nb::cast<std::int64_t>(tensor.object.attr("storage_offset")()) == 0;
}

}  // namespace supple::python

// `convolve`, `convolve_bytes` and `filter_gradients`.
#include "ir/constant.h"
#include "kernels/conv/windows.h"
#include "library/descriptor.h"

namespace supple::library {
namespace {

CallDraft draft_convolution(const Node& node, std::vector<StridedView> operands) {
  const Attributes& at = node.attributes;
  CallDraft call{"convolution", std::move(operands), row_major(node, node.types[0].shape)};
  for (size_t i = 0; i < at.shape.size(); ++i)
    call.sizes.insert(call.sizes.end(), {at.shape[i], at.strides[i], at.dilations[i], at.pads[i]});
  call.attributes = {
      {"groups", static_cast<double>(at.groups)}, {"low", at.low}, {"high", at.high}};
  return call;
}

StridedView images_of(const Node& node, Layouts& layouts) {
  const Value x = node.operands[0];
  // What is narrower than f32 is copied a line of the window at a time, however few its channels.
  const bool takes_narrow = node.op != Op::filter_gradients && !is_depthwise(node);
  if (takes_narrow && (is_widening(x) || x.dtype() == DType::u8))
    return layouts.rows(x, Reads::halves_too);
  const bool by_vectors =
      is_depthwise(node) || x.shape().back().range().high >= min_vector_channels;
  return by_vectors ? layouts.rows(x) : layouts.view(x, x.shape());
}

/// Bands never use Winograd's method, and which way a call goes must not change its bits.
BandRole band_role_of(const Node& node, bool may_use_winograd) {
  const Attributes& at = node.attributes;
  if (at.shape.size() != 2 || may_use_winograd) return BandRole::none;
  if (at.groups > 1) return is_depthwise(node) ? BandRole::windowed : BandRole::none;
  const bool is_pointwise =
      at.shape == Shape{1, 1} && at.strides == at.shape && at.pads == Shape(4, 0);
  return is_pointwise ? BandRole::pointwise : BandRole::first;
}

/// The panels that `pack-filters` has each call write.
std::optional<StridedView> fresh_panels(Value filters, Layouts& layouts, int64_t width) {
  const Value panels = filters.op() == Op::from_panels ? filters.operand(0) : Value();
  if (!panels || panels.op() != Op::copy || panels.dtype() != DType::f32 || panels.rank() != 3 ||
      panels.shape()[2] != width)
    return std::nullopt;
  return StridedView{layouts.dense(panels, panels.shape()).base, 0, filters.shape(), Shape(2),
                     &f32_weights};
}

CallDraft convolution_for_cpu(const Node& node, Layouts& layouts, Isa isa) {
  const Value filters = node.operands[1];
  const bool has_bytes = node.op == Op::convolve_bytes;
  const Value points = has_bytes ? Value() : node.operands[3];
  const int64_t width = panel_width_of(isa);
  const bool is_ungrouped = node.attributes.groups == 1;
  const auto fresh = is_ungrouped ? fresh_panels(filters, layouts, width) : std::nullopt;
  const auto packed = is_ungrouped && !fresh ? packed_view(filters, filters.shape(), width) : fresh;
  CallDraft call = draft_convolution(node, {images_of(node, layouts), {}, {}, {}});
  if (is_depthwise(node)) {
    call.operands[1] = layouts.rows(filters);
    call.attributes.emplace_back("depthwise", 1);
  } else {
    call.operands[1] = packed ? *packed : layouts.view(filters, filters.shape(), Reads::halves_too);
  }
  if (has_bytes) {
    call.operands.push_back(layouts.view(node.operands[2], {node.types[0].shape[0]}));
  } else if (node.operands[2]) {
    call.operands[2] = layouts.rows(node.operands[2]);
  }
  if (points && points.op() == Op::constant && points.shape()[3] == width)
    call.operands[3] = {points, 0, points.shape(), Shape(4), &f32_weights};
  // Constant filters in f32 have their transform stored, if they are to have one.
  const Expr channels = node.operands[0].shape().back();
  const bool transforms =
      packed && (fresh || is_half(packed->format->dtype)) && suits_winograd(node.attributes) &&
      sym::min(channels, filters.shape()[1]).range().low >= min_winograd_channels &&
      sym::mod(channels, packed->format->word_terms) == 0;
  if (transforms) call.attributes.emplace_back("transforms", 1);
  call.transient_stride = filters.shape()[1];
  call.band_role = band_role_of(node, transforms || call.operands[3].base || has_bytes);
  return call;
}

/// These layouts spare the kernel a copy, which it makes of an operand that has any other.
CallDraft convolution_for_gpu(const Node& node, Layouts& layouts) {
  const Value x = node.operands[0];
  return draft_convolution(node, {layouts.dense_in_order(x, first_axes(x.rank())),
                                  layouts.dense_in_order(node.operands[1], {1, 0})});
}

CallDraft filter_gradients_for_cpu(const Node& node, Layouts& layouts, Isa /*isa*/) {
  const Value gradient = node.operands[1];
  CallDraft call = draft_convolution(
      node, {images_of(node, layouts), layouts.dense(gradient, gradient.shape())});
  call.kernel = "filter_gradients";
  return call;
}

Expr filter_gradient_operations(const Node& node) {
  return 2 * element_count(node.operands[1].shape()) *
         element_count(std::span(node.types[0].shape).subspan(2));
}

}  // namespace

const Descriptor filter_gradients = {.on_cpu = filter_gradients_for_cpu,
                                     .operations = filter_gradient_operations};

const Descriptor convolution = {.on_cpu = convolution_for_cpu,
                                .on_gpu = convolution_for_gpu,
                                .operations =
                                    [](const Node& node) {
                                      return 2 * element_count(node.types[0].shape) *
                                             node.operands[1].shape()[0];
                                    },
                                .counted_operands = 3};

}  // namespace supple::library

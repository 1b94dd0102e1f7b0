#include "passes/weights/transform_filters.h"

#include "base/winograd.h"
#include "ir/rewrite.h"
#include "kernels/conv/windows.h"
#include "ops/build.h"
#include "passes/weights/weight_store.h"

namespace supple {
namespace {

/// The channels times the filters, up to which tiles are large.
constexpr int64_t max_large_tile_pairs = 3 << 14;

template <int Side>
void transform(const Tensor& panels, const Tensor& points) {
  constexpr winograd::TapFactors<Side> factors;
  const int64_t plane = points.shape()[2] * points.shape()[3];
  float* to = points.data<float>();
  std::vector<double> halfway(3 * plane);
  for (int64_t panel = 0; panel < points.shape()[0]; ++panel) {
    const float* taps = panels.data<float>() + panel * 9 * plane;
    for (const auto& [left, centre, right] : factors.at) {
      for (int64_t row = 0; row < 3; ++row) {
        const float* line = taps + 3 * row * plane;
        for (int64_t i = 0; i < plane; ++i)
          halfway[row * plane + i] =
              left * line[i] + centre * line[plane + i] + right * line[2 * plane + i];
      }
      for (const auto& [top, middle, bottom] : factors.at) {
        for (int64_t i = 0; i < plane; ++i) {
          *to++ = static_cast<float>(top * halfway[i] + middle * halfway[plane + i] +
                                     bottom * halfway[2 * plane + i]);
        }
      }
    }
  }
}

Value with_transformed(Value value) {
  const Attributes& at = value.attributes();
  if (value.op() != Op::convolve || value.operand(3) || !suits_winograd(at)) return {};
  const Value filters = value.operand(1);
  const Tensor* panels =
      filters.op() == Op::from_panels ? constant_of(filters.operand(0)) : nullptr;
  const Expr channels = value.operand(0).shape().back();
  const Expr count = filters.shape()[1];
  if (panels == nullptr || !channels.is_constant() || !count.is_constant() ||
      std::min(channels.constant(), count.constant()) < min_winograd_channels ||
      panels->rank() != 3 || panels->shape()[0] != divide_up(count.constant(), panels->shape()[2]))
    return {};
  const bool is_large = channels.constant() * count.constant() <= max_large_tile_pairs;
  const Dims& shape = panels->shape();
  const WeightRequest request{
      {panels->dense()}, "winograd", {shape[0], is_large ? 36 : 16, channels.constant(), shape[2]}};
  const Tensor points = obtain_weights({&request, 1}, [&](size_t /*position*/, const Tensor& room) {
    (is_large ? transform<6> : transform<4>)(request.sources[0], room);
  })[0];
  Values operands = value.node().operands;
  operands[3] = ops::constant(value.graph(), points, value.type().device);
  return ops::apply(Op::convolve, std::move(operands), at);
}

}  // namespace

Graph transform_filters(const Graph& graph) {
  return rewrite_values(graph, [](Value value) { return with_transformed(value); });
}

}  // namespace supple

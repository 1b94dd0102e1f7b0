#include "passes/weights/transform_filters.h"

#include <array>

#include "base/memory.h"
#include "base/winograd.h"
#include "ir/rewrite.h"
#include "ops/build.h"

namespace supple {
namespace {

constexpr int64_t min_channels = 16;
/// The channels times the filters, up to which tiles are large.
constexpr int64_t max_large_tile_pairs = 3 << 14;

/// For each point, what each of three taps is multiplied by: the powers of the point, over the
/// product of its distances to the other finite points.
std::vector<std::array<double, 3>> tap_factors(const std::vector<double>& points) {
  std::vector<std::array<double, 3>> factors;
  for (const double point : points) {
    double distances = 1;
    for (const double other : points) distances *= other == point ? 1 : point - other;
    factors.push_back({1 / distances, point / distances, point * point / distances});
  }
  factors.push_back({0, 0, 1});
  return factors;
}

Tensor transform(const Tensor& panels, bool has_large_tiles) {
  using winograd::far;
  using winograd::near;
  const auto factors = tap_factors(has_large_tiles ? std::vector<double>{0, near, -near, far, -far}
                                                   : std::vector<double>{0, 1, -1});
  const int64_t side = std::ssize(factors);
  const Dims shape = {panels.shape()[0], side * side, panels.shape()[1] / 9, panels.shape()[2]};
  const int64_t plane = shape[2] * shape[3];
  const std::shared_ptr<std::byte> memory = allocate_pages(shape[0] * shape[1] * plane * 4);
  Tensor result = Tensor::borrow(DType::f32, shape, memory.get(), memory);
  float* to = result.data<float>();
  std::vector<double> halfway(3 * plane);
  for (int64_t panel = 0; panel < shape[0]; ++panel) {
    const float* taps = panels.data<float>() + panel * 9 * plane;
    for (const auto& [left, centre, right] : factors) {
      for (int64_t row = 0; row < 3; ++row) {
        const float* line = taps + 3 * row * plane;
        for (int64_t i = 0; i < plane; ++i)
          halfway[row * plane + i] =
              left * line[i] + centre * line[plane + i] + right * line[2 * plane + i];
      }
      for (const auto& [top, middle, bottom] : factors) {
        for (int64_t i = 0; i < plane; ++i) {
          *to++ = static_cast<float>(top * halfway[i] + middle * halfway[plane + i] +
                                     bottom * halfway[2 * plane + i]);
        }
      }
    }
  }
  return result;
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
      std::min(channels.constant(), count.constant()) < min_channels ||
      panels->shape()[0] != divide_up(count.constant(), panels->shape()[2]))
    return {};
  const Tensor points =
      transform(panels->dense(), channels.constant() * count.constant() <= max_large_tile_pairs);
  Values operands = value.node().operands;
  operands[3] = ops::constant(value.graph(), points, value.type().device);
  return ops::apply(Op::convolve, std::move(operands), at);
}

}  // namespace

Graph transform_filters(const Graph& graph) {
  return rewrite_values(graph, [](Value value) { return with_transformed(value); });
}

}  // namespace supple

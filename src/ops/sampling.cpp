#include "ops/sampling.h"

#include "ops/math.h"

namespace supple::ops {
namespace {

/// One pixel along each of some axes, and its share of a sample.
struct Neighbour {
  Values place;
  Value weight;
};

/// Brought inside an axis, unless the padding is zeros.
Value confined(Value place, Value length, const Sampling& sampling) {
  if (sampling.padding == Sampling::Padding::reflection) {
    const double low = sampling.aligns_corners ? 0 : -0.5;
    const Value span = sampling.aligns_corners ? length - 1 : length;
    const Value turned = fmod(abs(place - low), span * 2);
    place = where(eq(span, 0), 0, min(turned, span * 2 - turned) + low);
  }
  return sampling.padding == Sampling::Padding::zeros ? place : clamp(place, 0, length - 1);
}

std::vector<Neighbour> neighbours_along(Value place, Value length, const Sampling& sampling) {
  const bool is_cubic = sampling.filter == Sampling::Filter::cubic;
  if (!is_cubic) place = confined(place, length, sampling);
  if (sampling.filter == Sampling::Filter::nearest) return {{{round(place)}, full(place, {}, 1)}};
  const Value below = floor(place);
  const Value t = place - below;
  if (!is_cubic) return {{{below}, 1 - t}, {{below + 1}, t}};
  std::vector<Neighbour> neighbours;
  for (const Value weight : cubic_weights(t))
    neighbours.push_back(
        {{confined(below + (std::ssize(neighbours) - 1), length, sampling)}, weight});
  return neighbours;
}

/// The pixels at whole coordinates. Those outside are zeros.
Value read(Value image, Value images, const Values& place) {
  Value is_inside;
  for (size_t i = 0; i < place.size(); ++i) {
    const Value fits = ge(place[i], 0) & lt(place[i], size(image.graph(), image.shape()[2 + i]));
    is_inside = is_inside ? is_inside & fits : fits;
  }
  const Expr channels = image.shape()[1];
  Values operands = {image, images,
                     reshape(iota(image.graph(), channels),
                             joined({Shape{channels}, Shape(is_inside.rank() - 2, 1)}))};
  for (const Value coordinate : place)
    operands.push_back(cast(where(is_inside, coordinate, 0), DType::i64));
  return where(is_inside, apply(Op::gather, std::move(operands)), 0);
}

}  // namespace

Value cubic_near(Value distance, double a) {
  return (distance * (a + 2) - (a + 3)) * distance * distance + 1;
}

Value cubic_far(Value distance, double a) {
  return ((distance * a - 5 * a) * distance + 8 * a) * distance - 4 * a;
}

Values cubic_weights(Value t, double a) {
  return {cubic_far(t + 1, a), cubic_near(t, a), cubic_near(1 - t, a), cubic_far(2 - t, a)};
}

Value sample(Value image, Value images, const Values& places, const Sampling& sampling) {
  if (image.rank() != 2 + std::ssize(places) || places.empty() || places.size() > 3)
    fail("cannot sample {} along {} axes", image.type(), places.size());
  std::vector<Neighbour> neighbours = {{}};
  for (size_t i = 0; i < places.size(); ++i) {
    const auto along =
        neighbours_along(places[i], size(image.graph(), image.shape()[2 + i]), sampling);
    for (const Neighbour& before : std::exchange(neighbours, {})) {
      for (const Neighbour& next : along) {
        neighbours.push_back(
            {before.place, before.weight ? before.weight * next.weight : next.weight});
        neighbours.back().place.push_back(next.place[0]);
      }
    }
  }
  Value total;
  for (const auto& [place, weight] : neighbours) {
    const Value term = read(widen(image), images, place) * weight;
    total = total ? total + term : term;
  }
  return cast(total, image.dtype());
}

Value sample_grid(Value image, Value grid, const Sampling& sampling) {
  const int64_t rank = image.rank() - 2;
  if (rank < 1 || grid.rank() != image.rank())
    fail("cannot sample {} at {}", image.type(), grid.type());
  const Shape points(grid.shape().begin() + 1, grid.shape().end() - 1);
  grid = broadcast(widen(grid), joined({Shape{image.shape()[0]}, points, Shape{rank}}));
  Values places;
  for (int64_t i = 0; i < rank; ++i) {
    const Value coordinate = unsqueeze(select(grid, -1, rank - 1 - i), 1);
    const Value length = size(image.graph(), image.shape()[2 + i]);
    places.push_back(sampling.aligns_corners ? (coordinate + 1) / 2 * (length - 1)
                                             : ((coordinate + 1) * length - 1) / 2);
  }
  return sample(image, positions(image, 0), places, sampling);
}

}  // namespace supple::ops

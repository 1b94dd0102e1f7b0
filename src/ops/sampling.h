// Reading an image between its pixels.
#pragma once

#include "ops/build.h"

namespace supple::ops {

struct Sampling {
  enum class Filter : std::uint8_t { linear, nearest, cubic };
  enum class Padding : std::uint8_t { zeros, border, reflection };

  Filter filter = Filter::linear;
  Padding padding = Padding::zeros;
  bool aligns_corners = false;
};

/// The cubic convolution kernel at distances up to 1, and from 1 to 2.
Value cubic_near(Value distance, double a);
Value cubic_far(Value distance, double a);
/// Its four weights, for the pixels around a point `t` past the second.
Values cubic_weights(Value t, double a = -0.75);

/// Reads [batch, channels, space...] at `places`, which has pixel coordinates for each spatial axis
/// that broadcast to [batch, channels, ...]. `images` says which image each comes from.
Value sample(Value image, Value images, const Values& places, const Sampling& sampling);

/// The same at a grid [batch, points..., axes] of coordinates in [-1, 1], with the last axis first.
Value sample_grid(Value image, Value grid, const Sampling& sampling);

}  // namespace supple::ops

// What a lower precision costs a model in accuracy, and which layers the cost comes from.
#pragma once

#include <optional>

#include "inspect/switches.h"
#include "supple/program.h"

namespace supple::inspect {

/// How far the results of one output are from those expected, over several calls.
class OutputError {
 public:
  void add(const Tensor& actual, const Tensor& expected);

  /// For floats, the mean square of the differences over that of the expected values. To this it
  /// adds the share of elements that are simply wrong: unequal integers, a NaN or an infinity on
  /// one side, and all of a result whose shape differs.
  [[nodiscard]] double relative_square() const;

  friend std::string to_string(const OutputError& error);

 private:
  double squared_error_ = 0;
  double squared_expected_ = 0;
  double largest_error_ = 0;
  double largest_expected_ = 0;
  int64_t count_ = 0;
  int64_t wrong_count_ = 0;
  bool has_floats_ = false;
};

struct LayerCost {
  std::string origin;
  /// Relative, and of the outputs, when this layer alone is lowered.
  double error = 0;
  /// Of the sum of all the layers' squared errors, which is how independent errors add up.
  double share = 0;
};

/// It runs the model once with no layer lowered, and once with each alone. So a layer is charged
/// for what reaches the outputs, after later ones have damped or amplified it.
class PrecisionCost {
 public:
  /// `graph` is the model as it was read, and `options` names the precision.
  PrecisionCost(Graph graph, Options options);

  /// Adds a call, for which the model at that precision gave `results`.
  void measure(std::vector<Tensor> inputs, std::span<const Tensor> results);

  /// Those of the whole model at that precision.
  [[nodiscard]] const std::vector<OutputError>& outputs() const { return outputs_; }
  /// The costliest first.
  [[nodiscard]] std::vector<LayerCost> layers() const;

 private:
  std::optional<Program> switched_;
  std::vector<std::string> origins_;
  std::vector<OutputError> outputs_;
  std::vector<std::vector<OutputError>> outputs_by_layer_;
};

}  // namespace supple::inspect

#include "inspect/precision_cost.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/number.h"
#include "driver/compile.h"

namespace supple::inspect {
namespace {

double relative_to(double whole, double part) { return part == 0 ? 0 : part / whole; }

void add_errors(std::span<const Tensor> actual, std::span<const Tensor> expected,
                std::vector<OutputError>& errors) {
  errors.resize(expected.size());
  for (size_t i = 0; i < expected.size(); ++i) errors[i].add(actual[i], expected[i]);
}

}  // namespace

void OutputError::add(const Tensor& actual, const Tensor& expected) {
  has_floats_ = is_float(expected.dtype());
  if (to_string(actual) != to_string(expected)) {
    const int64_t count = std::max(actual.element_count(), expected.element_count());
    count_ += count;
    wrong_count_ += count;
    return;
  }
  const int64_t count = expected.element_count();
  count_ += count;
  for (int64_t i = 0; i < count; ++i) {
    const Number got = element_at(actual, i);
    const Number wanted = element_at(expected, i);
    const double magnitude = std::abs(as_real(wanted));
    const double error = std::abs(as_real(got) - as_real(wanted));
    if (has_floats_ && std::isfinite(error)) {
      squared_error_ += error * error;
      squared_expected_ += magnitude * magnitude;
      largest_error_ = std::max(largest_error_, error);
      largest_expected_ = std::max(largest_expected_, magnitude);
    } else if (got != wanted && !(std::isnan(as_real(got)) && std::isnan(magnitude))) {
      ++wrong_count_;
    }
  }
}

double OutputError::relative_square() const {
  // Where only zeros are expected, any error is all that there is.
  const double expected = squared_expected_ > 0 ? squared_expected_ : squared_error_;
  return relative_to(expected, squared_error_) +
         relative_to(static_cast<double>(count_), static_cast<double>(wrong_count_));
}

std::string to_string(const OutputError& error) {
  std::string wrong = strformat("{} of {} elements differ", error.wrong_count_, error.count_);
  if (!error.has_floats_) return wrong;
  return strformat("relative error {:.1e}, and at most {:.1e} of the largest result{}",
                   std::sqrt(relative_to(error.squared_expected_, error.squared_error_)),
                   relative_to(error.largest_expected_, error.largest_error_),
                   error.wrong_count_ > 0 ? "; " + wrong + " by NaN, infinity or shape" : "");
}

PrecisionCost::PrecisionCost(Graph graph, Options options) {
  const Precision precision = parse_precision(std::exchange(options.precision, {}));
  const Settings settings(options);
  PipelineOptions passes = settings.passes;
  passes.dump_dir.clear();
  graph = Pipeline(passes).simplify(std::move(graph));
  passes.precision = precision;
  Switched switched = with_switches(graph, [&](Graph exact) {
    return Pipeline(passes).run(std::move(exact), {"lower-precision"});
  });
  origins_ = std::move(switched.origins);
  outputs_by_layer_.resize(origins_.size());
  switched_.emplace(compile(std::move(switched.graph), settings, "the model with switches"));
}

void PrecisionCost::measure(std::vector<Tensor> inputs, std::span<const Tensor> results) {
  inputs.emplace_back();
  const auto run_with = [&](int64_t lowered_layer) {
    inputs.back() = tensor_of(lowered_layer, DType::i64);
    return switched_.value()(inputs);
  };
  const std::vector<Tensor> expected = run_with(-1);
  add_errors(results, expected, outputs_);
  for (int64_t layer = 0; layer < std::ssize(origins_); ++layer)
    add_errors(run_with(layer), expected, outputs_by_layer_[layer]);
}

std::vector<LayerCost> PrecisionCost::layers() const {
  std::vector<LayerCost> layers;
  double total = 0;
  for (size_t layer = 0; layer < origins_.size(); ++layer) {
    double square = 0;
    for (const OutputError& output : outputs_by_layer_[layer]) square += output.relative_square();
    layers.push_back({origins_[layer], std::sqrt(square)});
    total += square;
  }
  for (LayerCost& layer : layers) layer.share = relative_to(total, layer.error * layer.error);
  std::ranges::stable_sort(layers, std::greater(), &LayerCost::error);
  return layers;
}

}  // namespace supple::inspect

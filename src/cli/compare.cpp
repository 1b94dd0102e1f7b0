#include "cli/compare.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <iostream>
#include <map>
#include <random>
#include <set>

#include "base/fail.h"
#include "base/number.h"
#include "passes/pipeline.h"

namespace supple::cli {
namespace {

constexpr int wanted_shapes = 4;
constexpr int max_attempts = 48;
constexpr int64_t max_elements = 1 << 24;

/// Most models refuse some sizes, so attempts differ in scale and in whether sizes agree. Integers
/// are 0 or 1, which suits tokens and masks, or else all 1, which suits divisors.
std::optional<std::vector<Tensor>> draw_inputs(const Program& program, int attempt) {
  constexpr std::array<int64_t, 6> units = {1, 3, 32, 1, 8, 56};
  std::mt19937 random(attempt);
  const auto draw = [&](size_t axis) {
    return axis == 0 ? 1 + random() % 3 : units.at(attempt % units.size()) * (1 + random() % 7);
  };
  std::map<TensorInfo::Size, int64_t> sizes;
  std::normal_distribution<double> noise;
  std::vector<Tensor> inputs;
  for (const TensorInfo& info : program.inputs()) {
    Dims shape;
    for (const TensorInfo::Size& size : info.shape) {
      const auto* fixed = std::get_if<int64_t>(&size);
      const TensorInfo::Size key = attempt % 4 == 3 ? static_cast<int64_t>(shape.size()) : size;
      shape.push_back(fixed != nullptr ? *fixed
                                       : sizes.emplace(key, draw(shape.size())).first->second);
    }
    if (!sizes.empty() && Tensor::borrow(info.dtype, shape, nullptr).element_count() > max_elements)
      return std::nullopt;
    const Tensor& tensor = inputs.emplace_back(Tensor::empty(info.dtype, shape));
    for (int64_t i = 0; i < tensor.element_count(); ++i) {
      const double flag = attempt % 2 == 1 || random() % 4 > 0 ? 1 : 0;
      write_number(info.dtype, tensor.data() + i * size_of(info.dtype),
                   is_float(info.dtype) ? noise(random) : flag);
    }
  }
  return inputs;
}

/// The largest difference, as a share of the largest magnitude. Throws if that is too much.
double difference(const Tensor& actual, const Tensor& expected) {
  if (to_string(actual) != to_string(expected))
    fail("it is {}, but should be {}", actual, expected);
  double largest = 0;
  for (int64_t i = 0; i < expected.element_count(); ++i) {
    const double value = as_real(element_at(expected, i));
    if (std::isfinite(value)) largest = std::max(largest, std::abs(value));
  }
  const DType dtype = expected.dtype();
  const double tolerance = is_half(dtype) ? 3e-2 : 1e-3;
  double worst = 0;
  for (int64_t i = 0; i < expected.element_count(); ++i) {
    const Number got = element_at(actual, i);
    const Number wanted = element_at(expected, i);
    if (got == wanted || (std::isnan(as_real(got)) && std::isnan(as_real(wanted)))) continue;
    const double share = std::abs(as_real(got) - as_real(wanted)) / std::max(largest, 1e-3);
    if (!is_float(dtype) || !(share <= tolerance))
      fail("element {} is {}, but should be {}", i, number_text(got, dtype),
           number_text(wanted, dtype));
    worst = std::max(worst, share);
  }
  return worst;
}

}  // namespace

void compare_models(const std::filesystem::path& original, const std::filesystem::path& converted,
                    const Options& options) {
  Options plain = options;
  plain.disabled_passes = optional_simplifying_passes();
  const Program before = load(original, plain);
  const Program after = load(converted, options);
  std::set<std::string> compared;
  std::string refusal = "they are too large";
  for (int attempt = 0; attempt < max_attempts && compared.size() < wanted_shapes; ++attempt) {
    const std::optional<std::vector<Tensor>> inputs = draw_inputs(before, attempt);
    if (!inputs || compared.contains(join(*inputs))) continue;
    std::vector<Tensor> expected;
    try {
      expected = before(*inputs);
    } catch (const Error& error) {
      refusal = error.what();
      continue;
    }
    const std::vector<Tensor> actual = after(*inputs);
    double worst = 0;
    for (size_t i = 0; i < expected.size(); ++i) {
      at_place(
          [&] {
            return strformat("output {} on {}", quote(before.outputs()[i].name), join(*inputs));
          },
          [&] { worst = std::max(worst, difference(actual[i], expected[i])); });
    }
    compared.insert(join(*inputs));
    std::cout << strformat("checked on ({}): relative difference {:.1e}\n", join(*inputs), worst);
  }
  if (compared.empty()) fail("the model takes none of the random inputs: {}", refusal);
}

}  // namespace supple::cli

#include "cli/inputs.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <random>
#include <set>

#include "base/number.h"
#include "cli/npy.h"
#include "cli/shape_ranges.h"
#include "driver/compile.h"

namespace supple::cli {
namespace {

// Sizes that nothing sets: one item in a batch, and a short sequence or a small image.
constexpr int64_t default_first_size = 1;
constexpr int64_t default_other_size = 32;

/// The VALUE of each NAME=VALUE, by the position of the input with that name.
std::map<size_t, std::string> by_input(const Program& program,
                                       const std::vector<std::string>& assignments,
                                       std::string_view usage) {
  std::map<size_t, std::string> values;
  for (const std::string& assignment : assignments) {
    const size_t sign = assignment.find('=');
    if (sign == std::string::npos) fail("expected {}, not {}", usage, quote(assignment));
    const std::string name = assignment.substr(0, sign);
    if (!values.emplace(program.input_position(name), assignment.substr(sign + 1)).second) {
      fail("input {} is given twice", quote(name));
    }
  }
  return values;
}

std::map<size_t, Tensor> read_files(const Program& program, const Arguments& arguments) {
  std::map<size_t, Tensor> tensors;
  for (const auto& [position, path] : by_input(program, arguments.inputs, "--input NAME=FILE.npy"))
    tensors[position] = as_written(read_npy(path), program.inputs()[position].dtype);
  return tensors;
}

/// Floats are noise. Other numbers are 1, and with `has_zeros` a quarter of them are 0.
Tensor make_tensor(DType dtype, const Dims& shape, std::mt19937& random, bool has_zeros = false) {
  Tensor tensor = Tensor::empty(dtype, shape);
  std::normal_distribution<double> noise;
  const int64_t count = tensor.element_count();
  for (int64_t i = 0; i < count; ++i) {
    const double flag = has_zeros && random() % 4 == 0 ? 0 : 1;
    write_number(dtype, tensor.data() + i * size_of(dtype), is_float(dtype) ? noise(random) : flag);
  }
  return tensor;
}

/// The shape of each input. A size that the given ones do not name is `choose(axis)`.
std::vector<Dims> complete_shapes(const Program& program, const std::map<size_t, Dims>& given,
                                  FunctionRef<int64_t(size_t axis)> choose) {
  std::map<TensorInfo::Size, int64_t> named;
  for (const auto& [position, shape] : given) {
    const std::vector<TensorInfo::Size>& sizes = program.inputs()[position].shape;
    for (size_t axis = 0; axis < std::min(sizes.size(), shape.size()); ++axis)
      named.emplace(sizes[axis], shape[axis]);
  }
  std::vector<Dims> shapes;
  for (const TensorInfo& info : program.inputs()) {
    Dims shape;
    for (const TensorInfo::Size& size : info.shape) {
      const auto* fixed = std::get_if<int64_t>(&size);
      shape.push_back(fixed != nullptr ? *fixed
                                       : named.emplace(size, choose(shape.size())).first->second);
    }
    shapes.push_back(given.contains(shapes.size()) ? given.at(shapes.size()) : shape);
  }
  return shapes;
}

/// Axes of one name take one size, and so do those of one position and range, as a mask's do with
/// its tokens'.
std::map<size_t, Dims> draw_shapes(const Program& program,
                                   const std::map<size_t, std::vector<SizeRange>>& ranges,
                                   FunctionRef<std::uint64_t(std::uint64_t count)> pick) {
  std::map<std::pair<TensorInfo::Size, SizeRange>, int64_t> drawn;
  std::map<size_t, Dims> shapes;
  for (const auto& [position, axes] : ranges) {
    const std::vector<TensorInfo::Size>& sizes = program.inputs()[position].shape;
    Dims& shape = shapes[position];
    for (const SizeRange& range : axes) {
      const auto axis = static_cast<int64_t>(shape.size());
      int64_t size = range.low + range.step * static_cast<int64_t>(pick(range.count()));
      size = drawn.try_emplace({axis, range}, size).first->second;
      if (axis < std::ssize(sizes) && std::holds_alternative<std::string>(sizes[axis]))
        size = drawn.try_emplace({sizes[axis], range}, size).first->second;
      shape.push_back(size);
    }
  }
  return shapes;
}

/// Sizes that nothing names are small. A traced model names each input's sizes apart, and checks
/// that they agree, so if it refuses those, they follow the same axis of the first given input.
Inputs make_inputs(const Program& program, const std::map<size_t, Tensor>& files,
                   std::map<size_t, Dims> given) {
  for (const auto& [position, tensor] : files) given[position] = tensor.shape();
  const auto make = [&](const Dims& leader) {
    const auto choose = [&](size_t axis) {
      if (axis < leader.size()) return leader[axis];
      return axis == 0 ? default_first_size : default_other_size;
    };
    Inputs inputs;
    std::mt19937 random(0);
    for (const Dims& shape : complete_shapes(program, given, choose)) {
      const size_t i = inputs.size();
      inputs.push_back(files.contains(i) ? files.at(i)
                                         : make_tensor(program.inputs()[i].dtype, shape, random));
    }
    program.state()->widen_ids(inputs);
    program.state()->routine->check_fit(inputs);
    return inputs;
  };
  try {
    return make({});
  } catch (const Error& error) {
    if (given.empty()) fail("{}; choose other sizes with --shape", error.what());
    return make(given.begin()->second);
  }
}

/// Most models refuse some sizes, so attempts differ in scale and in whether sizes agree. Integers
/// are 0 or 1, which suits tokens and masks, or else all 1, which suits divisors. A first axis is
/// taken for a batch, which is costly to interpret, unless no input has a second.
std::optional<Inputs> random_inputs(const Program& program, int attempt, size_t max_batch) {
  constexpr std::array<int64_t, 6> units = {1, 3, 8, 1, 32, 56};
  constexpr double max_elements = 1 << 24;
  std::mt19937 random(attempt);
  const bool has_batch = std::ranges::any_of(
      program.inputs(), [](const TensorInfo& info) { return info.shape.size() > 1; });
  std::map<size_t, int64_t> by_axis;
  const auto choose = [&](size_t axis) {
    const int64_t unit = units.at(attempt / 2 % units.size());
    const auto size = static_cast<int64_t>(axis == 0 && has_batch ? 1 + random() % max_batch
                                                                  : unit * (1 + random() % 7));
    return attempt % 2 == 1 ? by_axis.try_emplace(axis, size).first->second : size;
  };
  Inputs inputs;
  for (const Dims& shape : complete_shapes(program, {}, choose)) {
    const TensorInfo& info = program.inputs()[inputs.size()];
    const bool is_fixed =
        std::ranges::all_of(info.shape, [](const auto& size) { return size.index() == 0; });
    if (!is_fixed &&
        std::accumulate(shape.begin(), shape.end(), 1.0, std::multiplies<double>()) > max_elements)
      return std::nullopt;
    inputs.push_back(make_tensor(info.dtype, shape, random, attempt % 5 < 3));
  }
  return inputs;
}

}  // namespace

Inputs read_inputs(const Program& program, const Arguments& arguments) {
  const std::map<size_t, Tensor> given = read_files(program, arguments);
  Inputs inputs;
  for (const TensorInfo& info : program.inputs()) {
    if (!given.contains(inputs.size()))
      fail("the input {} is missing; give it with --input {}=FILE.npy", info, info.name);
    inputs.push_back(given.at(inputs.size()));
  }
  return inputs;
}

std::vector<Inputs> read_or_make_inputs(const Program& program, const Arguments& arguments) {
  const std::map<size_t, Tensor> files = read_files(program, arguments);
  std::map<size_t, std::vector<SizeRange>> ranges;
  for (const auto& [position, text] : by_input(program, arguments.shapes, "--shape NAME=2x37")) {
    if (files.contains(position))
      fail("input {} has both a file and a shape", quote(program.inputs()[position].name));
    ranges[position] = parse_shape(text);
  }
  const int samples = arguments.samples.value_or(16);
  std::vector<std::map<size_t, Dims>> chosen;
  const auto add = [&](FunctionRef<std::uint64_t(std::uint64_t)> pick) {
    std::map<size_t, Dims> shapes = draw_shapes(program, ranges, pick);
    if (std::ssize(chosen) < samples && std::ranges::count(chosen, shapes) == 0)
      chosen.push_back(std::move(shapes));
  };
  add([](std::uint64_t /*count*/) -> std::uint64_t { return 0; });
  add([](std::uint64_t count) { return count - 1; });
  std::mt19937_64 random(0);
  for (int attempt = 0; std::ssize(chosen) < samples && attempt < 20 * samples; ++attempt)
    add([&](std::uint64_t count) { return random() % count; });
  if (chosen.size() > 2) std::swap(chosen[1], chosen.back());
  std::vector<Inputs> calls;
  for (const auto& shapes : chosen) calls.push_back(make_inputs(program, files, shapes));
  return calls;
}

int for_random_inputs(const Program& program, size_t count,
                      FunctionRef<Refusal(const Inputs&)> use) {
  const int max_attempts = 60 + 4 * static_cast<int>(count);
  std::set<std::string> used;
  std::string refusal = "they are too large";
  for (int attempt = 0; attempt < max_attempts && used.size() < count; ++attempt) {
    // The limit grows, so that a model with one free size does not run out of new shapes.
    const size_t max_batch = std::max<size_t>(3, 2 * used.size());
    const std::optional<Inputs> inputs = random_inputs(program, attempt, max_batch);
    if (!inputs || used.contains(join(*inputs))) continue;
    if (const Refusal error = use(*inputs)) {
      refusal = *error;
    } else {
      used.insert(join(*inputs));
    }
  }
  if (used.empty()) fail("the model takes none of the random inputs: {}", refusal);
  return static_cast<int>(used.size());
}

}  // namespace supple::cli

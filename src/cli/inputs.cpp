#include "cli/inputs.h"

#include <charconv>
#include <map>
#include <random>

#include "base/integers.h"
#include "base/number.h"
#include "cli/npy.h"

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
    tensors[position] = read_npy(path);
  return tensors;
}

Dims parse_shape(const std::string& text) {
  Dims shape;
  for (const std::string_view size : split(text, 'x')) {
    int64_t value = -1;
    if (std::from_chars(size.begin(), size.end(), value).ptr != size.end() || value < 0) {
      fail("expected a shape such as 2x37, not {}", quote(text));
    }
    shape.push_back(value);
  }
  return shape;
}

Tensor make_tensor(DType dtype, const Dims& shape) {
  Tensor tensor = Tensor::empty(dtype, shape);
  std::mt19937 random(0);
  std::normal_distribution<double> noise;
  const int64_t count = tensor.element_count();
  for (int64_t i = 0; i < count; ++i)
    write_number(dtype, tensor.data() + i * size_of(dtype), is_float(dtype) ? noise(random) : 1);
  return tensor;
}

}  // namespace

std::vector<Tensor> read_inputs(const Program& program, const Arguments& arguments) {
  const std::map<size_t, Tensor> given = read_files(program, arguments);
  std::vector<Tensor> inputs;
  for (const TensorInfo& info : program.inputs()) {
    if (!given.contains(inputs.size()))
      fail("the input {} is missing; give it with --input {}=FILE.npy", info, info.name);
    inputs.push_back(given.at(inputs.size()));
  }
  return inputs;
}

std::vector<Tensor> read_or_make_inputs(const Program& program, const Arguments& arguments) {
  std::map<size_t, Tensor> given = read_files(program, arguments);
  for (const auto& [position, text] : by_input(program, arguments.shapes, "--shape NAME=2x37")) {
    const TensorInfo& info = program.inputs()[position];
    if (!given.emplace(position, make_tensor(info.dtype, parse_shape(text))).second) {
      fail("input {} has both a file and a shape", quote(info.name));
    }
  }
  std::map<TensorInfo::Size, int64_t> named;
  for (const auto& [position, tensor] : given) {
    const std::vector<TensorInfo::Size>& sizes = program.inputs()[position].shape;
    for (size_t axis = 0; axis < std::min(sizes.size(), tensor.rank()); ++axis)
      named.emplace(sizes[axis], tensor.shape()[axis]);
  }
  std::vector<Tensor> inputs;
  for (const TensorInfo& info : program.inputs()) {
    Dims shape;
    for (const TensorInfo::Size& size : info.shape) {
      const auto* fixed = std::get_if<int64_t>(&size);
      const int64_t fallback = shape.size() == 0 ? default_first_size : default_other_size;
      shape.push_back(fixed != nullptr ? *fixed : named.emplace(size, fallback).first->second);
    }
    inputs.push_back(given.contains(inputs.size()) ? given.at(inputs.size())
                                                   : make_tensor(info.dtype, shape));
  }
  return inputs;
}

}  // namespace supple::cli

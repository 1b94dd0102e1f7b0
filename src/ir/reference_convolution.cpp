// The meaning of `convolve`, `convolve_bytes` and `filter_gradients`.
#include <algorithm>

#include "base/number.h"
#include "ir/reference.h"

namespace supple::reference {
namespace {

/// The row-major position in the input of a tap of an output pixel's window; -1 in the padding.
class TapFinder {
 public:
  TapFinder(const ReferenceCall& call, const Dims& output)
      : input_(call.operands[0].shape()),
        output_(output),
        window_(call.dims(call.node.attributes.shape)),
        strides_(call.dims(call.node.attributes.strides)),
        dilations_(call.dims(call.node.attributes.dilations)),
        pads_(call.dims(call.node.attributes.pads)) {}

  int64_t operator()(int64_t pixel, int64_t tap) const {
    int64_t position = 0;
    int64_t step = 1;
    for (size_t axis = window_.size(); axis-- > 0;) {
      const int64_t at = pixel % output_[axis + 1] * strides_[axis] +
                         tap % window_[axis] * dilations_[axis] - pads_[axis];
      if (at < 0 || at >= input_[axis + 1]) return -1;
      position += at * step;
      step *= input_[axis + 1];
      pixel /= output_[axis + 1];
      tap /= window_[axis];
    }
    return pixel * step + position;
  }

 private:
  Dims input_;
  Dims output_;
  Dims window_;
  Dims strides_;
  Dims dilations_;
  Dims pads_;
};

std::vector<double> reals_of(const Tensor& tensor) {
  return elements_of<double>(tensor, 0, tensor.element_count());
}

}  // namespace

Tensor convolution(const ReferenceCall& call) {
  const Attributes& at = call.node.attributes;
  const int64_t terms = call.operands[1].shape()[0];
  const int64_t count = call.operands[1].shape()[1];
  const int64_t channels = call.operands[0].shape().end()[-1] / at.groups;
  const int64_t group_size = count / at.groups;
  const std::vector<double> x = reals_of(call.operands[0]);
  const std::vector<double> filters = reals_of(call.operands[1]);
  const bool has_bytes = call.node.op == Op::convolve_bytes;
  const auto bias =
      call.node.operands[2] && !has_bytes ? reals_of(call.operands[2]) : std::vector<double>(count);
  const Dims output = call.dims(call.node.types[0].shape);
  const auto padding = has_bytes ? reals_of(broadcast(call.operands[2], {output[0]}))
                                 : std::vector<double>(output[0]);
  int64_t pixels = 1;  // Of one image.
  for (size_t axis = 1; axis + 1 < output.size(); ++axis) pixels *= output[axis];
  const TapFinder source(call, output);
  const auto sums_at = [&](int64_t pixel) {
    std::vector<double> sums = bias;
    for (int64_t first = 0; first < terms; first += channels) {
      const int64_t tap = source(pixel, first / channels);
      for (int64_t channel = 0; channel < at.groups * channels; ++channel) {
        const double element =
            tap < 0 ? padding[pixel / pixels] : x[tap * at.groups * channels + channel];
        const int64_t row = (first + channel % channels) * count;
        const int64_t start = channel / channels * group_size;
        for (int64_t filter = start; filter < start + group_size; ++filter)
          sums[filter] += element * filters[row + filter];
      }
    }
    return sums;
  };
  std::vector<double> sums;
  return tabulate(call, [&](int64_t position) -> Number {
    if (position % count == 0) sums = sums_at(position / count);
    return std::clamp(sums[position % count], at.low, at.high);
  });
}

Tensor filter_gradients(const ReferenceCall& call) {
  const Attributes& at = call.node.attributes;
  const std::span<const Expr> shape = call.node.operands[1].shape();
  const int64_t pixels = call.evaluate(element_count(shape.first(shape.size() - 1)));
  const int64_t filters = call.evaluate(shape.back());
  const int64_t taps = call.evaluate(element_count(at.shape));
  const int64_t channels = call.operands[0].shape().end()[-1] / at.groups;
  const std::vector<double> x = reals_of(call.operands[0]);
  const std::vector<double> gradient = reals_of(call.operands[1]);
  const TapFinder source(call, call.operands[1].shape());
  return tabulate(call, [&](int64_t position) -> Number {
    const int64_t filter = position / taps / channels % filters;
    const int64_t part = position / taps / channels / filters;
    const int64_t channel = filter / (filters / at.groups) * channels + position / taps % channels;
    double sum = 0;
    for (int64_t pixel = 0; part == 0 && pixel < pixels; ++pixel) {
      const int64_t tap = source(pixel, position % taps);
      sum += (tap < 0 ? 0 : x[tap * at.groups * channels + channel]) *
             gradient[pixel * filters + filter];
    }
    return sum;
  });
}

}  // namespace supple::reference

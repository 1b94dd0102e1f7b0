// The meaning of `convolve`.
#include <algorithm>

#include "base/number.h"
#include "ir/reference.h"

namespace supple::reference {
namespace {

/// The row-major position in the input of a tap of an output pixel's window; -1 in the padding.
class TapFinder {
 public:
  TapFinder(const Call& call, const Dims& output)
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

Tensor in_f32(const Tensor& tensor) {
  if (tensor.dtype() == DType::f32) return tensor.dense();
  Tensor wide = Tensor::empty(DType::f32, tensor.shape());
  for (int64_t i = 0; i < tensor.element_count(); ++i)
    wide.data<float>()[i] = static_cast<float>(as_real(element_at(tensor, i)));
  return wide;
}

}  // namespace

Tensor convolve(const Call& call) {
  const Attributes& at = call.node.attributes;
  const Tensor x = in_f32(call.operands[0]);
  const Tensor filters = in_f32(call.operands[1]);
  const Tensor bias = call.node.operands[2] ? in_f32(call.operands[2]) : Tensor();
  Tensor result = call.new_result();
  const TapFinder source(call, result.shape());
  const int64_t count = filters.shape()[1];
  const int64_t channels = x.shape().end()[-1] / at.groups;
  for (int64_t position = 0; position < result.element_count(); ++position) {
    const int64_t filter = position % count;
    const int64_t group = filter / (count / at.groups);
    double total = call.node.operands[2] ? bias.data<float>()[filter] : 0;
    for (int64_t first = 0; first < filters.shape()[0]; first += channels) {
      const int64_t pixel = source(position / count, first / channels);
      for (int64_t channel = 0; channel < channels; ++channel) {
        const double element =
            pixel < 0 ? 0 : x.data<float>()[(pixel * at.groups + group) * channels + channel];
        total += element * filters.data<float>()[(first + channel) * count + filter];
      }
    }
    write_number(result.dtype(), result.data() + position * size_of(result.dtype()),
                 std::clamp(total, at.low, at.high));
  }
  return result;
}

}  // namespace supple::reference

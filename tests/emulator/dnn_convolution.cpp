// cuDNN's convolution, by the definition in its manual.
#include <numeric>

#include "dnn.h"

namespace supple::emulator {
namespace {

struct Window {
  Sizes pads;
  Sizes strides;
  Sizes dilations;
};

int64_t offset(const Array& array, const Sizes& index) {
  return std::inner_product(index.begin(), index.end(), array.strides.begin(), int64_t{0});
}

void check(const Array& x, const Array& w, const Window& window, const Array& y) {
  require(x.dtype == w.dtype && x.dtype == y.dtype, "a convolution has one dtype");
  require(x.shape[0] == y.shape[0] && x.shape[1] % w.shape[1] == 0 && y.shape[1] == w.shape[0],
          "a convolution's channels agree");
  for (size_t i = 0; i < window.pads.size(); ++i) {
    const int64_t room =
        x.shape.at(i + 2) + 2 * window.pads[i] - (w.shape.at(i + 2) - 1) * window.dilations[i] - 1;
    require(window.pads[i] >= 0 && room >= 0 && y.shape.at(i + 2) == 1 + room / window.strides[i],
            "a convolution's sizes agree");
  }
}

void convolve(const Array& x, const Array& w, const Window& window, const Array& y) {
  const int64_t groups = x.shape[1] / w.shape[1];
  Sizes out(y.shape.size());
  do {
    Sizes tap(out.size());
    Sizes in = out;
    tap[0] = out[1];
    double total = 0;
    do {
      in[1] = out[1] / (w.shape[0] / groups) * w.shape[1] + tap[1];
      bool is_inside = true;
      for (size_t i = 2; i < out.size(); ++i) {
        in[i] =
            out[i] * window.strides[i - 2] + tap[i] * window.dilations[i - 2] - window.pads[i - 2];
        is_inside = is_inside && in[i] >= 0 && in[i] < x.shape[i];
      }
      total += (is_inside ? read(x.dtype, x.data, offset(x, in)) : 0) *
               read(w.dtype, w.data, offset(w, tap));
    } while (advance(tap, w.shape, 1));
    write(y.dtype, y.data, offset(y, out), total);
  } while (advance(out, y.shape));
}

}  // namespace

void enqueue_convolution(Handle stream, const Array& x, const Array& w, const Descriptor& how,
                         const Array& y) {
  const Window window{how.all<int64_t>(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS),
                      how.all<int64_t>(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES),
                      how.all<int64_t>(CUDNN_ATTR_CONVOLUTION_DILATIONS)};
  require(how.one<int>(CUDNN_ATTR_CONVOLUTION_CONV_MODE) == CUDNN_CROSS_CORRELATION &&
              how.all<int64_t>(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS) == window.pads,
          "a convolution uses only what is emulated");
  check(x, w, window, y);
  enqueue(stream, [=] { convolve(x, w, window, y); });
}

}  // namespace supple::emulator

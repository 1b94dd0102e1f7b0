// Stands in for cuDNN's handle and its convolutions, by the definitions in its manual.
#include <numeric>

#include "descriptor.h"

namespace supple::emulator {
namespace {

using Sizes = std::vector<int>;

constexpr size_t workspace_bytes = 512;

struct Array {
  DType dtype = DType::f32;
  Sizes shape;
  Sizes strides;
};

struct Convolution {
  Sizes pads;
  Sizes strides;
  Sizes dilations;
  int groups = 1;
};

/// Steps through the indices of `shape` from the axis `first` on. Returns false after the last.
bool advance(Sizes& index, const Sizes& shape, size_t first) {
  for (size_t axis = index.size(); axis-- > first;) {
    if (++index[axis] < shape[axis]) return true;
    index[axis] = 0;
  }
  return false;
}

int64_t offset(const Array& array, const Sizes& index) {
  return std::inner_product(index.begin(), index.end(), array.strides.begin(), int64_t{0});
}

void check(const Array& x, const Array& w, const Convolution& how, const Array& y) {
  require(x.dtype == w.dtype && x.dtype == y.dtype, "a convolution has one dtype");
  require(
      x.shape[0] == y.shape[0] && x.shape[1] == w.shape[1] * how.groups && y.shape[1] == w.shape[0],
      "a convolution's channels agree");
  for (size_t i = 0; i < how.pads.size(); ++i) {
    const int room =
        x.shape.at(i + 2) + 2 * how.pads[i] - (w.shape.at(i + 2) - 1) * how.dilations[i] - 1;
    require(how.pads[i] >= 0 && room >= 0 && y.shape.at(i + 2) == 1 + room / how.strides[i],
            "a convolution's sizes agree");
  }
}

void convolve(const Array& x, const void* x_data, const Array& w, const void* w_data,
              const Convolution& how, const Array& y, void* y_data) {
  Sizes out(y.shape.size());
  do {
    Sizes tap(out.size());
    Sizes in = out;
    tap[0] = out[1];
    double total = 0;
    do {
      in[1] = out[1] / (w.shape[0] / how.groups) * w.shape[1] + tap[1];
      bool is_inside = true;
      for (size_t i = 2; i < out.size(); ++i) {
        in[i] = out[i] * how.strides[i - 2] + tap[i] * how.dilations[i - 2] - how.pads[i - 2];
        is_inside = is_inside && in[i] >= 0 && in[i] < x.shape[i];
      }
      total += (is_inside ? read(x.dtype, x_data, offset(x, in)) : 0) *
               read(w.dtype, w_data, offset(w, tap));
    } while (advance(tap, w.shape, 1));
    write(y.dtype, y_data, offset(y, out), total);
  } while (advance(out, y.shape, 0));
}

}  // namespace

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" const char* cudnnGetErrorString(int /*status*/) {
  return "an error in the emulated cuDNN";
}

int cudnnCreate(Handle* handle) {
  require_context();
  return create(handle, DnnHandle());
}

int cudnnSetStream(Handle handle, Handle stream) {
  at<DnnHandle>(handle).stream = stream;
  return 0;
}

int cudnnCreateTensorDescriptor(Handle* handle) { return create(handle, Array()); }
int cudnnCreateFilterDescriptor(Handle* handle) { return create(handle, Array()); }
int cudnnCreateConvolutionDescriptor(Handle* handle) { return create(handle, Convolution()); }
int cudnnDestroyTensorDescriptor(Handle handle) { return destroy<Array>(handle); }
int cudnnDestroyFilterDescriptor(Handle handle) { return destroy<Array>(handle); }
int cudnnDestroyConvolutionDescriptor(Handle handle) { return destroy<Convolution>(handle); }

int cudnnSetTensorNdDescriptor(Handle handle, int type, int rank, const int* shape,
                               const int* strides) {
  require(rank == 4 || rank == 5, "a convolution has two or three spatial axes");
  for (int axis = 0; axis < rank; ++axis)
    require(shape[axis] > 0 && strides[axis] > 0, "sizes and strides are positive");
  at<Array>(handle) = {dnn_dtype(type), {shape, shape + rank}, {strides, strides + rank}};
  return 0;
}

/// The sizes are given as KCRS, and NHWC means that the elements are in the order KRSC.
int cudnnSetFilterNdDescriptor(Handle handle, int type, int format, int rank, const int* shape) {
  require(format == CUDNN_TENSOR_NHWC, "filters have their channels last");
  Sizes strides(rank, 1);
  for (int axis = 2; axis < rank; ++axis)
    strides[axis] = std::accumulate(shape + axis + 1, shape + rank, shape[1], std::multiplies<>());
  strides[0] = strides[2] * shape[2];
  return cudnnSetTensorNdDescriptor(handle, type, rank, shape, strides.data());
}

int cudnnSetConvolutionNdDescriptor(Handle handle, int rank, const int* pads, const int* strides,
                                    const int* dilations, int mode, int computed) {
  require(mode == CUDNN_CROSS_CORRELATION && computed == CUDNN_DATA_FLOAT,
          "a convolution is a correlation in f32");
  at<Convolution>(handle) = {
      {pads, pads + rank}, {strides, strides + rank}, {dilations, dilations + rank}};
  return 0;
}

int cudnnSetConvolutionGroupCount(Handle handle, int groups) {
  at<Convolution>(handle).groups = groups;
  return 0;
}

int cudnnSetConvolutionMathType(Handle /*handle*/, int math) {
  return math == CUDNN_TENSOR_OP_MATH || math == CUDNN_FMA_MATH ? 0 : 1;
}

/// Only the last that it offers is fit for use.
int cudnnGetConvolutionForwardAlgorithm_v7(Handle /*handle*/, Handle x, Handle w, Handle how,
                                           Handle y, int wanted, int* count,
                                           ConvolutionChoice* choices) {
  check(at<Array>(x), at<Array>(w), at<Convolution>(how), at<Array>(y));
  const std::array<ConvolutionChoice, 4> offers = {
      {{.algorithm = CUDNN_CONVOLUTION_FWD_ALGO_DIRECT + 1, .determinism = CUDNN_DETERMINISTIC},
       {.algorithm = 2, .status = 1, .determinism = CUDNN_DETERMINISTIC},
       {.algorithm = 0},
       {.algorithm = 1, .determinism = CUDNN_DETERMINISTIC}}};
  *count = std::min<int>(wanted, offers.size());
  std::copy_n(offers.begin(), *count, choices);
  return 0;
}

int cudnnGetConvolutionForwardWorkspaceSize(Handle /*handle*/, Handle /*x*/, Handle /*w*/,
                                            Handle /*how*/, Handle /*y*/, int /*algorithm*/,
                                            size_t* bytes) {
  *bytes = workspace_bytes;
  return 0;
}

int cudnnConvolutionForward(Handle handle, const void* alpha, Handle x, const void* x_data,
                            Handle w, const void* w_data, Handle how, int algorithm,
                            void* workspace, size_t bytes, const void* beta, Handle y,
                            void* y_data) {
  const auto lock = lock_gpu();
  require(read(DType::f32, alpha, 0) == 1 && read(DType::f32, beta, 0) == 0,
          "a convolution's scales are 1 and 0");
  require(algorithm == 1 && bytes >= workspace_bytes,
          "a convolution has a fit algorithm, and its workspace");
  require(is_aligned(x_data, 16) && is_aligned(w_data, 16) && is_aligned(y_data, 16),
          "a convolution's operands are aligned");
  enqueue(at<DnnHandle>(handle).stream, [=, x = at<Array>(x), w = at<Array>(w),
                                         how = at<Convolution>(how), y = at<Array>(y)] {
    require(is_on_gpu(workspace) && is_on_gpu(x_data) && is_on_gpu(w_data) && is_on_gpu(y_data),
            "a convolution's memory is on the GPU");
    convolve(x, x_data, w, w_data, how, y, y_data);
  });
  return 0;
}

}  // namespace supple::emulator

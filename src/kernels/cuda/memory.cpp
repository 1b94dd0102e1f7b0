#include "kernels/cuda/memory.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "base/integers.h"
#include "base/reach.h"

namespace supple {
namespace {

thread_local void* thread_stream = nullptr;
thread_local ScopedStream::Allocator thread_allocator = nullptr;

/// Copies all the memory that the tensor spans, so that any strides will do.
Tensor download(const Tensor& tensor) {
  if (tensor.element_count() == 0) return Tensor::empty(tensor.dtype(), tensor.shape());
  cuda::refuse_capture("read a value back from the GPU");
  const auto [begin, end] = reach_of(tensor);
  const Tensor span = Tensor::empty(tensor.dtype(), {end - begin});
  const cuda::ScopedContext context(cuda::gpu_of(tensor.device()));
  cuda::driver().cuMemcpyDtoHAsync_v2(span.data(), tensor.data() + begin * size_of(tensor.dtype()),
                                      span.byte_count(), thread_stream);
  cuda::driver().cuStreamSynchronize(thread_stream);
  return span.view(tensor.shape(), tensor.strides(), -begin);
}

/// By default the driver's pool gives all its spare memory back at each wait.
void keep_pooled_memory(const cuda::Gpu& gpu) {
  struct Pool {
    std::once_flag is_set;
  };
  std::call_once(cuda::state_of<Pool>(gpu).is_set, [&] {
    cuda::Handle pool = nullptr;
    std::uint64_t kept_bytes = UINT64_MAX;
    cuda::driver().cuDeviceGetDefaultMemPool(&pool, gpu.number);
    cuda::driver().cuMemPoolSetAttribute(pool, cuda::CU_MEMPOOL_ATTR_RELEASE_THRESHOLD,
                                         &kept_bytes);
  });
}

}  // namespace

ScopedStream::ScopedStream(void* stream, Allocator allocator)
    : outer_stream_(std::exchange(thread_stream, stream)),
      outer_allocator_(std::exchange(thread_allocator, allocator)) {}

ScopedStream::~ScopedStream() {
  thread_stream = outer_stream_;
  thread_allocator = outer_allocator_;
}

Tensor to_device(const Tensor& tensor, Device device) {
  if (tensor.device() == device) return tensor;
  if (!device.is_gpu()) return download(tensor);
  const Tensor source = to_device(tensor, {});
  const cuda::Gpu& gpu = cuda::gpu_of(device);
  const cuda::ScopedContext context(gpu);
  Tensor copy = cuda::empty(gpu, tensor.dtype(), tensor.shape());
  cuda::upload(source, copy.data());
  return copy;
}

namespace cuda {

Handle current_stream() { return thread_stream; }

bool is_capturing() {
  int status = CU_STREAM_CAPTURE_STATUS_NONE;
  // The default stream cannot be captured.
  if (thread_stream != nullptr) driver().cuStreamIsCapturing(thread_stream, &status);
  return status != CU_STREAM_CAPTURE_STATUS_NONE;
}

void refuse_capture(std::string_view need) {
  if (is_capturing()) fail("a CUDA graph cannot capture this call, which has to {}", need);
}

Owned allocate(const Gpu& gpu, int64_t bytes) {
  if (bytes == 0) return {};
  if (thread_allocator != nullptr) return thread_allocator(gpu.device, bytes);
  keep_pooled_memory(gpu);
  void* address = nullptr;
  at_place([&] { return strformat("cannot allocate {} bytes on {}", bytes, gpu.device); },
           [&] { driver().cuMemAllocAsync(&address, bytes, thread_stream); });
  return {address, [&gpu, stream = thread_stream](void* done) {
            release_on(gpu, [&] { driver().cuMemFreeAsync.unchecked(done, stream); });
          }};
}

Tensor empty(const Gpu& gpu, DType dtype, const Dims& shape) {
  int64_t bytes = std::ranges::count(shape, 0) > 0 ? 0 : size_of(dtype);
  for (const int64_t size : shape) bytes = checked_mul(bytes, size);
  const Owned memory = allocate(gpu, bytes);
  return Tensor::borrow(dtype, shape, memory.get(), memory, gpu.device);
}

void upload(const Tensor& tensor, void* destination) {
  const Tensor source = tensor.dense();
  const int64_t bytes = source.byte_count();
  if (bytes == 0) return;
  if (bytes > 8) {
    refuse_capture("copy an input from host memory");
    driver().cuMemcpyHtoDAsync_v2(destination, source.data(), bytes, thread_stream);
    // Pinned memory is read only when the stream gets there, and the caller may soon change it.
    return driver().cuStreamSynchronize(thread_stream);
  }
  // A fill takes its value at once, so it need not wait.
  const int64_t width = bytes % 4 == 0 ? 4 : 1;
  for (int64_t start = 0; start < bytes; start += width) {
    unsigned word = 0;
    std::memcpy(&word, source.data() + start, width);
    void* place = static_cast<std::byte*>(destination) + start;
    width == 4 ? driver().cuMemsetD32Async(place, word, 1, thread_stream)
               : driver().cuMemsetD8Async(place, word, 1, thread_stream);
  }
}

void* Weights::copy_of(const Tensor& constant, const Gpu& gpu) {
  if (constant.byte_count() == 0) return nullptr;
  const std::lock_guard lock(mutex_);
  auto& [original, copy] = copies_[{constant.data(), constant.byte_count()}];
  if (copy) return copy.get();
  refuse_capture("put its weights on the GPU; call it once before the capture");
  void* address = nullptr;
  at_place([&] { return strformat("cannot put the weight {} on {}", constant, gpu.device); },
           [&] { driver().cuMemAlloc_v2(&address, constant.byte_count()); });
  Owned memory(address, [&gpu](void* done) {
    release_on(gpu, [&] {
      driver().cuCtxSynchronize.unchecked();
      driver().cuMemFree_v2.unchecked(done);
    });
  });
  upload(constant, address);
  driver().cuStreamSynchronize(thread_stream);
  original = constant;
  copy = std::move(memory);
  return address;
}

}  // namespace cuda
}  // namespace supple

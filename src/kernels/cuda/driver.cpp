#include "kernels/cuda/driver.h"

#include "kernels/cuda/grid.h"

namespace supple::cuda {
namespace {

Gpu open_gpu(Device device) {
  const Driver& api = driver();
  api.cuInit(0);
  int count = 0;
  api.cuDeviceGetCount(&count);
  if (device.ordinal >= count) fail("the number of GPUs here is {}", count);
  int number = 0;
  api.cuDeviceGet(&number, device.ordinal);
  int major = 0;
  int minor = 0;
  api.cuDeviceGetAttribute(&major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, number);
  api.cuDeviceGetAttribute(&minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, number);
  Gpu gpu{device, 10 * major + minor, number};
  if (gpu.capability < oldest_capability)
    fail("it is an sm_{}, and Supple needs sm_{} or later", gpu.capability, oldest_capability);
  api.cuDevicePrimaryCtxRetain(&gpu.context, number);
  return gpu;
}

}  // namespace

const Gpu& gpu_of(Device device) {
  static std::array<Gpu, max_gpus> gpus;
  static std::array<std::atomic<bool>, max_gpus> is_open;
  static std::mutex mutex;
  if (device.ordinal < 0 || device.ordinal >= max_gpus) fail("there is no device {}", device);
  if (!is_open[device.ordinal]) {
    const std::lock_guard lock(mutex);
    if (!is_open[device.ordinal]) gpus[device.ordinal] = open_gpu(device);
    is_open[device.ordinal] = true;
  }
  return gpus[device.ordinal];
}

ScopedContext::ScopedContext(const Gpu& gpu) {
  Handle current = nullptr;
  driver().cuCtxGetCurrent(&current);
  is_pushed_ = current != gpu.context;
  if (is_pushed_) driver().cuCtxPushCurrent_v2(gpu.context);
}

ScopedContext::~ScopedContext() {
  Handle popped = nullptr;
  if (is_pushed_) driver().cuCtxPopCurrent_v2.unchecked(&popped);
}

}  // namespace supple::cuda

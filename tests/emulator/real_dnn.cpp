#include "real_dnn.h"

#include <dlfcn.h>

#include <cstdlib>

#include "real_library.h"

namespace supple::emulator {
namespace {

// cuDNN's numbers for what Supple itself does not use.
constexpr int device_descriptor = 38;
constexpr int device_json = 2702;
constexpr int heuristic_device = 204;
constexpr int plan_device = 407;
constexpr int char_type = 24;

/// An A100 or an H100.
std::string properties_of(std::string_view target) {
  require(target == "sm_80" || target == "sm_90", "SUPPLE_TEST_DNN is sm_80 or sm_90");
  const std::string own = target == "sm_80" ? R"({"deviceName": "NVIDIA A100", "deviceVer": 800,
    "multiProcessorCount": 108, "maxSharedMemoryPerBlockOptin": 166912, "l2CacheSize": 41943040,
    "smClockRateKHz": 1410000, "memClockRateKHz": 1593000,)"
                                            : R"({"deviceName": "NVIDIA H100", "deviceVer": 900,
    "multiProcessorCount": 132, "maxSharedMemoryPerBlockOptin": 232448, "l2CacheSize": 52428800,
    "smClockRateKHz": 1980000, "memClockRateKHz": 2619000,)";
  return own + R"(
    "warpSize": 32, "maxSharedMemoryPerBlock": 49152, "reservedSharedMemoryPerBlock": 1024,
    "oversizedSharedMemoryPerBlock": 0, "maxRegistersPerSM": 65536, "regsPerBlock": 65536,
    "maxCtasPerSM": 32, "maxThreadsPerBlock": 1024, "maxThreadsPerSM": 2048, "smCountOrigin": 0,
    "maxGridSize": [2147483647, 65535, 65535], "maxBlockSize": [1024, 1024, 64],
    "memoryBusWidth": 5120, "totalGlobalMem": 85899345920, "pciDeviceId": 0, "cudaDeviceId": 0,
    "isTccDriver": 0, "supportCoopLaunch": 1, "driverVer": 13000})";
}

RealDnn open_dnn(std::string_view target) {
  require(dlopen(SUPPLE_IDLE_DRIVER, RTLD_NOW) != nullptr, "its idle driver is built");
  open_real_nvrtc();
  open_real_library("libcublasLt.so.13");
  void* library = open_real_library("libcudnn.so.9");
  const auto bind = [&]<class Function>(Function*& function, const char* name) {
    function = reinterpret_cast<Function*>(dlsym(library, name));
  };
  RealDnn dnn;
  bind(dnn.get_property, "cudnnGetProperty");
  bind(dnn.create, "cudnnBackendCreateDescriptor");
  bind(dnn.destroy, "cudnnBackendDestroyDescriptor");
  bind(dnn.set_attribute, "cudnnBackendSetAttribute");
  bind(dnn.get_attribute, "cudnnBackendGetAttribute");
  bind(dnn.finalize, "cudnnBackendFinalize");
  const std::string json = properties_of(target);
  require(dnn.create(device_descriptor, &dnn.device) == 0 &&
              dnn.set_attribute(dnn.device, device_json, char_type, std::ssize(json) + 1,
                                json.c_str()) == 0 &&
              dnn.finalize(dnn.device) == 0,
          "cuDNN takes the GPU's description");
  return dnn;
}

}  // namespace

int RealDnn::set(Handle descriptor, int attribute, int type, int64_t count,
                 const void* values) const {
  if (attribute == CUDNN_ATTR_OPERATIONGRAPH_HANDLE) return 0;
  if (attribute != CUDNN_ATTR_EXECUTION_PLAN_HANDLE)
    return set_attribute(descriptor, attribute, type, count, values);
  return set_attribute(descriptor, plan_device, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1,
                       static_cast<const void*>(&device));
}

int RealDnn::finish(Handle descriptor, int kind) const {
  if (kind == CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR) {
    set_attribute(descriptor, heuristic_device, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1,
                  static_cast<const void*>(&device));
  }
  return finalize(descriptor);
}

const RealDnn* real_dnn() {
  static const char* const target = std::getenv("SUPPLE_TEST_DNN");
  if (target == nullptr) return nullptr;
  static const RealDnn dnn = open_dnn(target);
  return &dnn;
}

}  // namespace supple::emulator

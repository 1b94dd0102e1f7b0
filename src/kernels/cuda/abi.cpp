#include "kernels/cuda/abi.h"

#include "kernels/cuda/shared_library.h"

namespace supple::cuda {
namespace {

using Describe = const char* (*)(int status);

template <class... Parameters>
void bind(Function<Parameters...>& function, const SharedLibrary& library, const char* name,
          Describe describe) {
  function = {reinterpret_cast<int (*)(Parameters...)>(library.find(name)), name, describe};
}

const char* describe_driver_status(int status) {
  const char* text = nullptr;
  return driver().cuGetErrorString.unchecked(status, &text) == 0 ? text : "unknown error";
}

}  // namespace

#define SUPPLE_BIND(name, ...) bind(table.name, library, #name, describe);

const Driver& driver() {
  static const Driver loaded = [] {
    const SharedLibrary library("NVIDIA's driver", {"libcuda.so.1"}, "install the driver");
    const Describe describe = describe_driver_status;
    Driver table;
#define SUPPLE_DRIVER SUPPLE_BIND
#include "kernels/cuda/abi.def"
    return table;
  }();
  return loaded;
}

const Nvrtc& nvrtc() {
  static const Nvrtc loaded = [] {
    const SharedLibrary library("NVRTC", {"libnvrtc.so.13", "libnvrtc.so.12"},
                                "pip install nvidia-cuda-nvrtc", "libnvrtc-builtins.so.");
    const auto describe = reinterpret_cast<Describe>(library.find("nvrtcGetErrorString"));
    Nvrtc table;
#define SUPPLE_NVRTC SUPPLE_BIND
#include "kernels/cuda/abi.def"
    return table;
  }();
  return loaded;
}

const Blas& blas() {
  static const Blas loaded = [] {
    const SharedLibrary library("cuBLASLt", {"libcublasLt.so.13", "libcublasLt.so.12"},
                                "pip install nvidia-cublas");
    const auto describe = reinterpret_cast<Describe>(library.find("cublasLtGetStatusString"));
    Blas table;
#define SUPPLE_BLAS SUPPLE_BIND
#include "kernels/cuda/abi.def"
    return table;
  }();
  return loaded;
}

const Dnn& dnn() {
  static const Dnn loaded = [] {
    // cuDNN opens these two by name, which finds those of pip's packages only once they are loaded.
    blas();
    nvrtc();
    const SharedLibrary library("cuDNN", {"libcudnn.so.9"}, "pip install nvidia-cudnn-cu13");
    const auto describe = reinterpret_cast<Describe>(library.find("cudnnGetErrorString"));
    Dnn table;
#define SUPPLE_DNN SUPPLE_BIND
#include "kernels/cuda/abi.def"
    for (const int property : {MAJOR_VERSION, MINOR_VERSION, PATCH_LEVEL}) {
      int part = 0;
      table.cudnnGetProperty(property, &part);
      table.version = 100 * table.version + part;
    }
    if (!table.overrides_sizes()) return table;
#define SUPPLE_NEWER_DNN SUPPLE_BIND
#include "kernels/cuda/abi.def"
    return table;
  }();
  return loaded;
}

}  // namespace supple::cuda

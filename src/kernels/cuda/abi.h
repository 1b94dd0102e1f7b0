// NVIDIA's libraries as tables of functions. Each is opened on first use, or else that throws.
#pragma once

#include <memory>

#include "base/fail.h"
#include "kernels/cuda/abi_types.h"

namespace supple::cuda {

enum : std::uint16_t {
#define SUPPLE_CONSTANT(name, value) name = (value),
#include "kernels/cuda/abi.def"
};

template <class... Parameters>
struct Function {
  /// Throws unless it succeeds.
  void operator()(Parameters... arguments) const {
    if (const int status = unchecked(arguments...); status != 0)
      fail("{} failed with status {}: {}", name, status, describe(status));
  }

  int (*unchecked)(Parameters...) = nullptr;
  const char* name = nullptr;
  const char* (*describe)(int status) = nullptr;
};

#define SUPPLE_FUNCTION(name, ...) Function<__VA_ARGS__> name;

struct Driver {
#define SUPPLE_DRIVER SUPPLE_FUNCTION
#include "kernels/cuda/abi.def"
};

struct Nvrtc {
#define SUPPLE_NVRTC SUPPLE_FUNCTION
#include "kernels/cuda/abi.def"
};

struct Blas {
#define SUPPLE_BLAS SUPPLE_FUNCTION
#include "kernels/cuda/abi.def"
};

struct Dnn {
  /// Whether a call may give a plan other sizes than it was made for. Only then are the newer
  /// functions bound.
  [[nodiscard]] bool overrides_sizes() const { return version >= 92300; }

  int version = 0;  ///< Such as 91002 for 9.10.2.
#define SUPPLE_DNN SUPPLE_FUNCTION
#define SUPPLE_NEWER_DNN SUPPLE_FUNCTION
#include "kernels/cuda/abi.def"
};

#undef SUPPLE_FUNCTION

const Driver& driver();
const Nvrtc& nvrtc();
const Blas& blas();
const Dnn& dnn();

/// One of a library's objects, which is destroyed with its last copy.
using Owned = std::shared_ptr<void>;

/// `create` takes the place for the new object first.
template <class Create, class... Arguments>
Owned make_owned(const Create& create, const Function<Handle>& destroy, Arguments... arguments) {
  Handle handle = nullptr;
  create(&handle, arguments...);
  return {handle, destroy.unchecked};
}

}  // namespace supple::cuda

// Compiles only if `kernels/cuda/abi.def` agrees with NVIDIA's own headers.
#include <cublasLt.h>
#include <cuda.h>
#include <cudnn.h>
#include <nvrtc.h>

#include <type_traits>

#include "kernels/cuda/abi_types.h"

namespace supple::cuda {

template <class Ours, class Theirs>
constexpr bool agree() {
  using Mine = std::remove_cv_t<Ours>;
  using Real = std::remove_cv_t<Theirs>;
  if constexpr (std::is_same_v<Mine, void*>) {
    return std::is_pointer_v<Real> || std::is_same_v<Real, CUdeviceptr>;
  } else if constexpr (std::is_same_v<Mine, Real>) {
    return true;
  } else if constexpr (std::is_pointer_v<Mine> && std::is_pointer_v<Real>) {
    return agree<std::remove_pointer_t<Mine>, std::remove_pointer_t<Real>>();
  } else {
    return sizeof(Mine) == sizeof(Real) && ((std::is_same_v<Mine, int> && std::is_enum_v<Real>) ||
                                            (std::is_class_v<Mine> && std::is_class_v<Real>));
  }
}

template <class... Ours, class Status, class... Theirs>
constexpr bool agree(Status (* /*function*/)(Theirs...)) {
  return agree<int, Status>() && (agree<Ours, Theirs>() && ...);
}

#define SUPPLE_FUNCTION(name, ...) static_assert(agree<__VA_ARGS__>(name));
#define SUPPLE_DRIVER SUPPLE_FUNCTION
#define SUPPLE_NVRTC SUPPLE_FUNCTION
#define SUPPLE_BLAS SUPPLE_FUNCTION
#define SUPPLE_DNN SUPPLE_FUNCTION
#define SUPPLE_NEWER_DNN SUPPLE_FUNCTION
#define SUPPLE_CONSTANT(name, value) static_assert((name) == (value));
#include "kernels/cuda/abi.def"

static_assert(offsetof(MatmulChoice, workspace_bytes) ==
              offsetof(cublasLtMatmulHeuristicResult_t, workspaceSize));

}  // namespace supple::cuda

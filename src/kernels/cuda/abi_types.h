// The types in `abi.def`, laid out as NVIDIA's headers have them.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

namespace supple::cuda {

using Handle = void*;

/// `cublasLtMatmulAlgo_t`.
using MatmulAlgorithm = std::array<std::uint64_t, 8>;

/// `cublasLtMatmulHeuristicResult_t`.
struct MatmulChoice {
  MatmulAlgorithm algorithm;
  std::size_t workspace_bytes;
  int status;
  float waves;
  std::array<int, 4> reserved;
};

}  // namespace supple::cuda

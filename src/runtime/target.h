// What a plan's code is compiled for: a kind of CPU, or of GPU.
#pragma once

#include <string>

#include "kernels/cpu.h"
#include "kernels/cuda/grid.h"

namespace supple {

struct Target {
  Isa isa = Isa::avx2;  ///< Of a CPU.
  int capability = 0;   ///< Of a GPU: 90 for sm_90.

  [[nodiscard]] bool is_gpu() const { return capability != 0; }
  /// Whether its code runs on a machine whose own target is `machine`.
  [[nodiscard]] bool runs_on(Target machine) const;
  bool operator==(const Target&) const = default;
};

/// "x86-64-v3", "x86-64-v4", "aarch64" or one such as "sm_90".
std::string to_string(Target target);
/// Throws on any other name.
Target parse_target(std::string_view name);

}  // namespace supple

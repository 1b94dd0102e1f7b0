#include "kernels/cpu.h"

#include "base/fail.h"

namespace supple {

std::string_view to_string(Isa isa) {
  if (isa == Isa::neon) return "neon";
  return isa == Isa::avx512 ? "avx512" : "avx2";
}

#ifdef __aarch64__
Isa best_isa(std::string_view cap) {
  if (!cap.empty() && cap != to_string(Isa::neon))
    fail("SUPPLE_ISA must be neon on this CPU, not {}", quote(cap));
  return Isa::neon;
}
#else
Isa best_isa(std::string_view cap) {
  if (!cap.empty() && cap != to_string(Isa::avx2) && cap != to_string(Isa::avx512)) {
    fail("SUPPLE_ISA must be avx2 or avx512, not {}", quote(cap));
  }
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma") ||
      !__builtin_cpu_supports("bmi2")) {
    fail("this CPU lacks AVX2, FMA or BMI2, and Supple needs all three");
  }
  const bool has_avx512 = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512vl") &&
                          __builtin_cpu_supports("avx512dq") &&
                          __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512cd");
  return has_avx512 && cap != to_string(Isa::avx2) ? Isa::avx512 : Isa::avx2;
}
#endif

}  // namespace supple

#include "kernels/cpu.h"

#include <unistd.h>

#include <algorithm>
#include <array>

#include "base/fail.h"

#ifdef __aarch64__
#include <sys/auxv.h>
#else
#include <cpu_features/cpuinfo_x86.h>
#include <sys/syscall.h>
#endif

namespace supple {
namespace {

struct Cap {
  std::string_view name;
  CpuFeatures allowed;
};

#ifdef __aarch64__
constexpr std::array caps = {Cap{"neon", feature::neon},
                             Cap{"neon-dot", feature::neon | feature::neon_dot}};

CpuFeatures detect_features() {
  const bool has_dot = (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0;
  return feature::neon | (has_dot ? feature::neon_dot : feature::none);
}
#else
constexpr CpuFeatures with_vnni = needs_of(Isa::avx512) | feature::avx512_vnni;
constexpr std::array caps = {Cap{"avx2", feature::avx2},
                             Cap{"avx-vnni", feature::avx2 | feature::avx_vnni},
                             Cap{"avx512", needs_of(Isa::avx512)},
                             Cap{"avx512-vnni", with_vnni},
                             Cap{"avx512-bf16", with_vnni | feature::avx512_bf16},
                             Cap{"amx", with_vnni | feature::avx512_bf16 | feature::amx}};

/// Linux kills a process that touches a tile without having asked.
bool obtain_tiles() {
  constexpr int request_permission = 0x1023;  // ARCH_REQ_XCOMP_PERM
  constexpr int tile_data = 18;               // XFEATURE_XTILEDATA
  return syscall(SYS_arch_prctl, request_permission, tile_data) == 0;
}

CpuFeatures detect_features() {
  const cpu_features::X86Features has = cpu_features::GetX86Info().features;
  CpuFeatures found = feature::none;
  const auto note = [&](CpuFeatures bit, bool is_there) { found |= is_there ? bit : 0; };
  note(feature::avx2, has.avx2 && has.fma3 && has.bmi2);
  note(feature::avx512,
       has.avx512f && has.avx512cd && has.avx512bw && has.avx512dq && has.avx512vl);
  note(feature::avx_vnni, __builtin_cpu_supports("avxvnni"));  // The library knows it from 0.8 on.
  note(feature::avx512_vnni, has.avx512vnni);
  note(feature::avx512_bf16, has.avx512_bf16);
  note(feature::amx, has.amx_tile && has.amx_bf16 && has.amx_int8 && obtain_tiles());
  return found;
}
#endif

}  // namespace

std::string_view to_string(Isa isa) {
  if (isa == Isa::neon) return "neon";
  return isa == Isa::avx512 ? "avx512" : "avx2";
}

CpuFeatures host_features(std::string_view cap) {
  static const CpuFeatures features = detect_features();
  if (cap.empty()) return features;
  const auto* found = std::ranges::find(caps, cap, &Cap::name);
  if (found == caps.end()) {
    fail("SUPPLE_ISA must be one of {}, not {}",
         join(caps, ", ", [](const Cap& each) { return each.name; }), quote(cap));
  }
  return features & found->allowed;
}

Isa best_isa(CpuFeatures features) {
  for (const Isa isa : {Isa::avx512, Isa::avx2, Isa::neon}) {
    if (has_all(features, needs_of(isa))) return isa;
  }
  fail("this CPU lacks AVX2, FMA or BMI2, and Supple needs all three");
}

std::int64_t level2_cache_bytes() {
  static const auto bytes = std::max<std::int64_t>(sysconf(_SC_LEVEL2_CACHE_SIZE), 256 << 10);
  return bytes;
}

}  // namespace supple

// What a CPU can do. Generated code needs an instruction set, and microkernels may use more.
#pragma once

#include <cstdint>
#include <string_view>

namespace supple {

/// A set of the bits in `feature`.
using CpuFeatures = std::uint32_t;

namespace feature {
inline constexpr CpuFeatures none = 0;
inline constexpr CpuFeatures avx2 = 1U << 0;    ///< With FMA and BMI2: x86-64-v3.
inline constexpr CpuFeatures avx512 = 1U << 1;  ///< F, CD, BW, DQ and VL: x86-64-v4.
inline constexpr CpuFeatures neon = 1U << 2;
inline constexpr CpuFeatures avx_vnni = 1U << 3;
inline constexpr CpuFeatures avx512_vnni = 1U << 4;
inline constexpr CpuFeatures avx512_bf16 = 1U << 5;
inline constexpr CpuFeatures amx = 1U << 6;  ///< Tiles of both bf16 and int8.
inline constexpr CpuFeatures neon_dot = 1U << 7;
}  // namespace feature

constexpr bool has_all(CpuFeatures given, CpuFeatures wanted) { return (wanted & ~given) == 0; }

/// An instruction set that code is generated for. Files hold these numbers.
enum class Isa : std::uint8_t { avx2 = 0, avx512 = 1, neon = 2 };

/// "avx2", "avx512" or "neon", as `SUPPLE_ISA` spells them.
std::string_view to_string(Isa isa);

constexpr CpuFeatures needs_of(Isa isa) {
  if (isa == Isa::neon) return feature::neon;
  return isa == Isa::avx512 ? feature::avx2 | feature::avx512 : feature::avx2;
}

/// The f32 lanes in one vector.
constexpr int lanes_of(Isa isa) {
  if (isa == Isa::neon) return 4;
  return isa == Isa::avx512 ? 16 : 8;
}

/// The columns in one panel of a product. A tile's sums fill three quarters of the registers: 6 x 2
/// vectors of 16, or 6 x 4 of 32.
constexpr int panel_width_of(Isa isa) { return lanes_of(isa) * (isa == Isa::avx2 ? 2 : 4); }

/// Those of this CPU that `cap`, a value of `SUPPLE_ISA`, allows. An empty one allows all.
CpuFeatures host_features(std::string_view cap = {});

/// The one with the widest vectors. Throws if the features suffice for none.
Isa best_isa(CpuFeatures features = host_features());

/// Of one core.
std::int64_t level2_cache_bytes();

}  // namespace supple

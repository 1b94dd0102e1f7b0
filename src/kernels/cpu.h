// The instruction sets that kernels are built for.
#pragma once

#include <cstdint>
#include <string_view>

namespace supple {

enum class Isa : std::uint8_t {
  avx2,    ///< x86-64-v3
  avx512,  ///< x86-64-v4
  neon,    ///< aarch64
};

/// "avx2", "avx512" or "neon", as `SUPPLE_ISA` spells them.
std::string_view to_string(Isa isa);

/// The f32 lanes in one vector.
constexpr int lanes_of(Isa isa) {
  if (isa == Isa::neon) return 4;
  return isa == Isa::avx512 ? 16 : 8;
}

/// The columns in one panel of a product. A tile's sums fill three quarters of the registers: 6 x 2
/// vectors of 16, or 6 x 4 of 32.
constexpr int panel_width_of(Isa isa) { return lanes_of(isa) * (isa == Isa::avx2 ? 2 : 4); }

/// The best set that this CPU has, up to `cap` if that is not empty. Throws if there is none.
Isa best_isa(std::string_view cap = {});

}  // namespace supple

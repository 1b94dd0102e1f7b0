// The instruction sets that kernels are built for.
#pragma once

#include <cstdint>
#include <string_view>

namespace supple {

enum class Isa : std::uint8_t {
  avx2,    ///< x86-64-v3
  avx512,  ///< x86-64-v4
};

/// "avx2" or "avx512", as `SUPPLE_ISA` spells them.
std::string_view to_string(Isa isa);

/// The f32 lanes in one vector.
constexpr int lanes_of(Isa isa) { return isa == Isa::avx512 ? 16 : 8; }

/// The best set that this CPU has, up to `cap` if that is not empty. Throws if there is none.
Isa best_isa(std::string_view cap = {});

}  // namespace supple

// The Philox-4x32-10 generator of Salmon, Moraes, Dror and Shaw: random bits with no state.
#pragma once

#include <cstdint>

namespace supple::philox {

inline constexpr int rounds = 10;

/// The first two words of the block at `counter`, as one 64-bit integer. `Word` is a 64-bit
/// unsigned integer, or anything that acts as one, so that generated code shares this definition.
template <class Word>
Word bits(Word key, Word counter) {
  constexpr std::uint64_t low = 0xffffffff;
  Word c0 = counter & low;
  Word c1 = counter >> 32;
  Word c2 = counter & std::uint64_t{0};
  Word c3 = c2;
  Word k0 = key & low;
  Word k1 = key >> 32;
  for (int round = 0; round < rounds; ++round) {
    const Word first = c0 * std::uint64_t{0xD2511F53};
    const Word second = c2 * std::uint64_t{0xCD9E8D57};
    c0 = (second >> 32) ^ c1 ^ k0;
    c1 = second & low;
    c2 = (first >> 32) ^ c3 ^ k1;
    c3 = first & low;
    k0 = (k0 + std::uint64_t{0x9E3779B9}) & low;
    k1 = (k1 + std::uint64_t{0xBB67AE85}) & low;
  }
  return c0 ^ (c1 << 32);
}

}  // namespace supple::philox

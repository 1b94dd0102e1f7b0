// Takes the place of the one device header that is written in PTX.
#pragma once

inline float from_half_bits(unsigned short bits) { return __builtin_bit_cast(_Float16, bits); }
inline unsigned short to_half_bits(float value) {
  return __builtin_bit_cast(unsigned short, static_cast<_Float16>(value));
}

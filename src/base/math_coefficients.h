// The f32 approximations that generated kernels and microkernels share. `tools/fit_math.py` derives
// the coefficients, which are listed from the constant term up.
#pragma once

#include <array>
#include <numbers>

namespace supple::math {

// exp(x) = 2^n * (1 + r + r^2 * exp_tail(r)), where n = round(x / ln 2) and r = x - n * ln 2.
inline constexpr float log2_e = std::numbers::log2e_v<float>;
/// ln 2 as a sum of two floats, so that `r` loses no digits.
inline constexpr float ln2_high = std::numbers::ln2_v<float>;
inline constexpr auto ln2_low = static_cast<float>(std::numbers::ln2 - ln2_high);
/// Adding this to a small float rounds it to an integer, left in the low bits of the sum.
inline constexpr float rounding_shift = 0x1.8p23F;
inline constexpr std::array exp_tail = {5.000000000e-01F, 1.666657776e-01F, 4.166685417e-02F,
                                        8.363140747e-03F, 1.390128513e-03F};

// f(x) = x * numerator(x^2) / denominator(x^2), with x kept within the limit, and the result within
// 1. At each limit the ratio rounds to just over 1, so f is exactly 1 from there on.
inline constexpr float erf_limit = 3.95F;
inline constexpr std::array erf_numerator = {1.128379226e+00F, 1.924245656e-01F, 5.556867272e-02F,
                                             4.191918299e-03F, 4.052855074e-04F, 6.571839549e-06F};
inline constexpr std::array erf_denominator = {1.000000000e+00F, 5.038652420e-01F, 1.172009632e-01F,
                                               1.620643772e-02F, 1.406412688e-03F, 7.099135109e-05F,
                                               2.480447847e-07F};

inline constexpr float tanh_limit = 9.06F;
inline constexpr std::array tanh_numerator = {1.000000000e+00F, 1.337971836e-01F, 3.494035220e-03F,
                                              2.058349310e-05F, 1.331908450e-08F};
inline constexpr std::array tanh_denominator = {
    1.000000000e+00F, 4.671303332e-01F, 2.587107569e-02F, 3.283093974e-04F, 7.762025120e-07F};

// normal_cdf(x) = 1/2 + scale * x * numerator(x^2) / denominator(x^2), with x kept within the
// limit, where the result has just passed 0 or 1. Each polynomial's highest coefficient is 1 and is
// left out, which makes its first step an addition.
inline constexpr float normal_cdf_limit = 5.7F;
inline constexpr float normal_cdf_scale = 1.933975704e-02F;
inline constexpr std::array normal_cdf_numerator = {
    1.691061400e+07F, 1.400062375e+06F, 1.962149844e+05F, 6.811571289e+03F, 2.680538635e+02F};
inline constexpr std::array normal_cdf_denominator = {
    8.197857500e+05F, 2.045024219e+05F, 2.310156250e+04F, 1.507295288e+03F, 5.834616470e+01F};

// The rest are Taylor series, whose arguments are too small for a fit to gain anything.
// log(1 + f) = f + s * (s^2 * log_tail(s^2) - f), where s = f / (2 + f).
inline constexpr std::array log_tail = {2.0F / 3, 2.0F / 5, 2.0F / 7, 2.0F / 9};
// sin(r) = r + r^3 * sin_tail(r^2), and cos(r) = cos_series(r^2), within an eighth of a turn.
inline constexpr std::array sin_tail = {-1.0F / 6, 1.0F / 120, -1.0F / 5040, 1.0F / 362880};
inline constexpr std::array cos_series = {1.0F,        -1.0F / 2,    1.0F / 24,
                                          -1.0F / 720, 1.0F / 40320, -1.0F / 3628800};
/// pi / 2 as a sum of three floats, which is enough for arguments up to the limit.
inline constexpr std::array quarter_turn = {0x1.921fb6p0F, -0x1.777a5cp-25F, -0x1.ee59dap-50F};
inline constexpr float sine_limit = 65536;

}  // namespace supple::math

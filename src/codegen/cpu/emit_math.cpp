#include "codegen/cpu/emit_math.h"

#include <llvm/Analysis/VectorUtils.h>
#include <llvm/IR/Module.h>

#include <bit>
#include <cfloat>
#include <cmath>

#include "base/fail.h"
#include "base/math_coefficients.h"
#include "runtime/kernel_abi.h"

namespace supple {

namespace intrinsic = llvm::Intrinsic;

/// What the exponent field of an f32 holds for 2^0.
constexpr int exponent_bias = 127;

llvm::Value* MathEmitter::apply(Op op, llvm::Value* x, llvm::Value* y) {
  using namespace math;
  const bool is_f32 = x->getType()->getScalarType()->isFloatTy();
  if (op == Op::normal_cdf) return is_f32 ? normal_cdf(x) : normal_cdf_by_erf(x);
  if (!is_f32) return call_helper(op, x, y);
  switch (op) {
    case Op::exp: return exp(x);
    case Op::erf: return saturating_ratio(x, erf_limit, erf_numerator, erf_denominator);
    case Op::tanh: return saturating_ratio(x, tanh_limit, tanh_numerator, tanh_denominator);
    case Op::log:
    case Op::log2: return logarithm(x, op == Op::log2);
    case Op::log1p: return log1p(x);
    case Op::sin:
    case Op::cos: return sine(op, x);
    default: return call_helper(op, x, y);
  }
}

llvm::Value* MathEmitter::call_helper(Op op, llvm::Value* x, llvm::Value* y) {
  const std::optional<int> position = find_math_helper(to_string(op));
  if (!position) fail_internally(strformat("{} has no lowering for floats", op));
  llvm::Type* wide = Builder::shaped_like(x, b_.getDoubleTy());
  const auto in_memory = [&](llvm::Value* operand) {
    llvm::AllocaInst* slot = b_.variable(wide);
    b_.CreateStore(b_.CreateFPCast(operand, wide), slot);
    return slot;
  };
  llvm::AllocaInst* result = in_memory(x);
  llvm::Type* pointer = b_.getPtrTy();
  b_.CreateCall(llvm::FunctionType::get(b_.getVoidTy(), {pointer, pointer, b_.getInt64Ty()}, false),
                b_.CreateLoad(pointer, b_.CreateConstGEP1_64(pointer, helpers_, *position)),
                {result, x == y ? result : in_memory(y),
                 b_.getInt64(Builder::is_vector(x) ? b_.lanes() : 1)});
  return b_.CreateFPCast(b_.read(result), x->getType());
}

llvm::Value* MathEmitter::multiply_add(llvm::Value* x, llvm::Value* y, llvm::Value* z) {
  return b_.CreateIntrinsic(intrinsic::fma, {x->getType()}, {x, y, z});
}

llvm::Value* MathEmitter::polynomial(llvm::Value* x, std::span<const float> coefficients) {
  if (coefficients.size() == 1) return Builder::real_like(x, coefficients[0]);
  llvm::Value* higher = polynomial(x, coefficients.subspan(1));
  return multiply_add(higher, x, coefficient(x, coefficients[0]));
}

llvm::Value* MathEmitter::coefficient(llvm::Value* like, float number) {
  if (b_.isa() != Isa::avx2 || !Builder::is_vector(like)) return Builder::real_like(like, number);
  // AVX2 has too few registers for all the constants, and LLVM would move them round in each turn.
  // A volatile load stays where it is, and becomes an operand of its instruction.
  llvm::Type* type = llvm::FixedVectorType::get(b_.getFloatTy(), lanes_of(Isa::avx2));
  llvm::Module& module = *b_.GetInsertBlock()->getModule();
  const std::string name = strformat("coefficient{}", std::bit_cast<std::uint32_t>(number));
  auto* table = llvm::cast<llvm::GlobalVariable>(module.getOrInsertGlobal(name, type));
  table->setInitializer(llvm::ConstantFP::get(type, number));
  table->setConstant(true);
  table->setLinkage(llvm::GlobalValue::PrivateLinkage);
  table->setUnnamedAddr(llvm::GlobalValue::UnnamedAddr::Global);
  llvm::Value* one = b_.CreateLoad(type, table, true);
  return type == like->getType() ? one : llvm::concatenateVectors(b_, {one, one});
}

llvm::Value* MathEmitter::monic_polynomial(llvm::Value* x, std::span<const float> coefficients) {
  if (coefficients.size() == 1) return b_.CreateFAdd(x, coefficient(x, coefficients[0]));
  llvm::Value* higher = monic_polynomial(x, coefficients.subspan(1));
  return multiply_add(higher, x, coefficient(x, coefficients[0]));
}

llvm::Value* MathEmitter::within(llvm::Value* x, double low, double high) {
  llvm::Value* most = Builder::real_like(x, high);
  llvm::Value* least = Builder::real_like(x, low);
  x = b_.CreateSelect(b_.CreateFCmpOLT(most, x), most, x);
  return b_.CreateSelect(b_.CreateFCmpOGT(least, x), least, x);
}

MathEmitter::Exponential MathEmitter::split_exp(llvm::Value* x, int bias) {
  const auto real = [&](double number) { return Builder::real_like(x, number); };
  llvm::Value* shift = real(math::rounding_shift + static_cast<float>(bias));
  llvm::Value* biased = multiply_add(x, real(math::log2_e), shift);
  llvm::Value* n = b_.CreateFSub(biased, shift);
  llvm::Value* r = multiply_add(n, real(-math::ln2_low), multiply_add(n, real(-math::ln2_high), x));
  // Pairs of terms do not wait for each other, and the length of the chain is what limits the core.
  static_assert(math::exp_tail.size() == 5);
  llvm::Value* square = b_.CreateFMul(r, r);
  const auto pair = [&](size_t first) {
    return multiply_add(coefficient(x, math::exp_tail[first + 1]), r,
                        coefficient(x, math::exp_tail[first]));
  };
  llvm::Value* upper = multiply_add(coefficient(x, math::exp_tail[4]), square, pair(2));
  return {multiply_add(multiply_add(upper, square, pair(0)), square, r),
          b_.CreateBitCast(biased, Builder::shaped_like(x, b_.getInt32Ty()))};
}

llvm::Value* MathEmitter::power_of_two(llvm::Value* field) {
  return b_.CreateBitCast(b_.CreateShl(field, 23), Builder::shaped_like(field, b_.getFloatTy()));
}

llvm::Value* MathEmitter::exp(llvm::Value* x) {
  const auto real = [&](double number) { return Builder::real_like(x, number); };
  // Masked scores come here by the million, and computing their underflow would be slow.
  llvm::Value* vanishes = b_.CreateFCmpOLT(x, real(-104));
  x = b_.CreateSelect(vanishes, real(0),
                      b_.CreateSelect(b_.CreateFCmpOLT(real(89), x), real(89), x));
  // 2^n may be too large or too small for a float, so it is applied in two halves.
  const auto [growth, fields] = split_exp(x, 2 * exponent_bias);
  llvm::Value* half = b_.CreateLShr(fields, 1);
  llvm::Value* first = power_of_two(half);
  llvm::Value* result =
      b_.CreateFMul(multiply_add(growth, first, first), power_of_two(b_.CreateSub(fields, half)));
  return b_.CreateSelect(vanishes, real(0), result);
}

llvm::Value* MathEmitter::exp_plus_one(llvm::Value* x) {
  // Below the lower bound the sum is 1 either way, so nothing underflows, and half of 2^n fits.
  const auto [growth, field] = split_exp(within(x, -80, 89), exponent_bias - 1);
  llvm::Value* half = power_of_two(field);
  return multiply_add(multiply_add(growth, half, half), Builder::real_like(x, 2),
                      Builder::real_like(x, 1));
}

llvm::Value* MathEmitter::saturating_ratio(llvm::Value* x, float limit,
                                           std::span<const float> numerator,
                                           std::span<const float> denominator) {
  x = within(x, -limit, limit);
  llvm::Value* square = b_.CreateFMul(x, x);
  return within(b_.CreateFDiv(b_.CreateFMul(x, polynomial(square, numerator)),
                              polynomial(square, denominator)),
                -1, 1);
}

llvm::Value* MathEmitter::normal_cdf(llvm::Value* x) {
  using namespace math;
  x = within(x, -normal_cdf_limit, normal_cdf_limit);
  llvm::Value* square = b_.CreateFMul(x, x);
  llvm::Value* ratio =
      b_.CreateFDiv(b_.CreateFMul(x, monic_polynomial(square, normal_cdf_numerator)),
                    monic_polynomial(square, normal_cdf_denominator));
  return within(
      multiply_add(ratio, Builder::real_like(x, normal_cdf_scale), Builder::real_like(x, 0.5)), 0,
      1);
}

llvm::Value* MathEmitter::normal_cdf_by_erf(llvm::Value* x) {
  llvm::Value* half = Builder::real_like(x, 0.5);
  x = b_.CreateFMul(x, Builder::real_like(x, 1 / std::numbers::sqrt2));
  return multiply_add(call_helper(Op::erf, x, x), half, half);
}

llvm::Value* MathEmitter::logarithm(llvm::Value* x, bool in_bits) {
  const auto real = [&](double number) { return Builder::real_like(x, number); };
  llvm::Value* is_tiny = b_.CreateFCmpOLT(x, real(FLT_MIN));
  llvm::Value* bits = b_.CreateBitCast(b_.CreateSelect(is_tiny, b_.CreateFMul(x, real(0x1p24)), x),
                                       Builder::shaped_like(x, b_.getInt32Ty()));
  // x is 2^n * (1 + f), with 1 + f between the roots of 1/2 and of 2.
  constexpr auto root_of_half = std::bit_cast<std::int32_t>(std::numbers::sqrt2_v<float> / 2);
  llvm::Value* power =
      b_.CreateAShr(b_.CreateSub(bits, Builder::integer_like(bits, root_of_half)), 23);
  llvm::Value* f = b_.CreateFSub(
      b_.CreateBitCast(b_.CreateSub(bits, b_.CreateShl(power, 23)), x->getType()), real(1));
  llvm::Value* n = b_.CreateFSub(b_.CreateSIToFP(power, x->getType()),
                                 b_.CreateSelect(is_tiny, real(24), real(0)));
  llvm::Value* s = b_.CreateFDiv(f, b_.CreateFAdd(f, real(2)));
  llvm::Value* square = b_.CreateFMul(s, s);
  llvm::Value* rest = multiply_add(
      s, multiply_add(square, polynomial(square, math::log_tail), b_.CreateFNeg(f)), f);
  llvm::Value* result =
      in_bits ? multiply_add(rest, real(math::log2_e), n)
              : multiply_add(n, real(math::ln2_high), multiply_add(n, real(math::ln2_low), rest));
  result = b_.CreateSelect(b_.CreateFCmpOLT(x, real(HUGE_VAL)), result, x);
  result = b_.CreateSelect(b_.CreateFCmpOEQ(x, real(0)), real(-HUGE_VAL), result);
  return b_.CreateSelect(b_.CreateFCmpOLT(x, real(0)), real(NAN), result);
}

llvm::Value* MathEmitter::log1p(llvm::Value* x) {
  const auto real = [&](double number) { return Builder::real_like(x, number); };
  llvm::Value* sum = b_.CreateFAdd(x, real(1));
  llvm::Value* plain = logarithm(sum, false);
  // What rounding the sum lost, times the slope of the logarithm there.
  llvm::Value* lost = b_.CreateFDiv(b_.CreateFSub(x, b_.CreateFSub(sum, real(1))), sum);
  llvm::Value* result =
      b_.CreateSelect(b_.CreateFCmpORD(lost, lost), b_.CreateFAdd(plain, lost), plain);
  return b_.CreateSelect(b_.CreateFCmpOEQ(sum, real(1)), x, result);
}

llvm::Value* MathEmitter::sine(Op op, llvm::Value* x) {
  const auto real = [&](double number) { return Builder::real_like(x, number); };
  // x is n quarter turns and r. The low bits of `biased` are n, plus 1 for a cosine.
  llvm::Value* shift = real(math::rounding_shift + (op == Op::cos ? 1 : 0));
  llvm::Value* biased = multiply_add(x, real(2 * std::numbers::inv_pi_v<float>), shift);
  llvm::Value* n = b_.CreateFSub(biased, shift);
  llvm::Value* r = x;
  for (const float part : math::quarter_turn) r = multiply_add(n, real(-part), r);
  llvm::Value* square = b_.CreateFMul(r, r);
  llvm::Value* odd = multiply_add(b_.CreateFMul(r, square), polynomial(square, math::sin_tail), r);
  llvm::Value* even = polynomial(square, math::cos_series);
  llvm::Value* quarters = b_.CreateBitCast(biased, Builder::shaped_like(x, b_.getInt32Ty()));
  const auto has_bit = [&](int bit) { return b_.CreateIsNotNull(b_.CreateAnd(quarters, bit)); };
  llvm::Value* near = b_.CreateSelect(has_bit(1), even, odd);
  near = b_.CreateSelect(has_bit(2), b_.CreateFNeg(near), near);
  if (op == Op::sin) near = b_.CreateSelect(b_.CreateFCmpOEQ(x, real(0)), x, near);
  llvm::Value* is_far =
      b_.CreateFCmpOGT(b_.CreateUnaryIntrinsic(intrinsic::fabs, x), real(math::sine_limit));
  return b_.choose(
      b_.any_lane(is_far), [&] { return b_.CreateSelect(is_far, call_helper(op, x, x), near); },
      [&] { return near; });
}

}  // namespace supple

#include "codegen/cpu/emit_elementwise.h"

#include <cmath>

#include "base/fail.h"
#include "base/philox.h"

namespace supple {
namespace {

namespace intrinsic = llvm::Intrinsic;

bool is_signed(DType dtype) { return is_integer(dtype) && dtype != DType::u8; }

/// An i64 in generated code, with the operators that Philox needs.
struct Word {
  Builder* b;
  llvm::Value* value;

  [[nodiscard]] llvm::Value* like(std::uint64_t number) const {
    return llvm::ConstantInt::get(value->getType(), number);
  }
  Word operator&(std::uint64_t mask) const { return {b, b->CreateAnd(value, mask)}; }
  Word operator>>(int count) const { return {b, b->CreateLShr(value, count)}; }
  Word operator<<(int count) const { return {b, b->CreateShl(value, count)}; }
  Word operator*(std::uint64_t factor) const { return {b, b->CreateMul(value, like(factor))}; }
  Word operator+(std::uint64_t addend) const { return {b, b->CreateAdd(value, like(addend))}; }
  Word operator^(Word other) const { return {b, b->CreateXor(value, other.value)}; }
};

}  // namespace

llvm::Value* ElementwiseEmitter::apply(Op op, DType dtype, llvm::Value* x, llvm::Value* y) {
  if (op == Op::copy) return x;
  b_.unify(x, y);
  if (is_float(dtype)) return on_floats(op, x, y);
  if (dtype == DType::boolean && op == Op::add) op = Op::bit_or;
  return on_integers(op, is_signed(dtype), x, y);
}

llvm::Value* ElementwiseEmitter::on_floats(Op op, llvm::Value* x, llvm::Value* y) {
  const auto is_nan = [&] { return b_.CreateFCmpUNO(x, x); };
  // Beside a constant that is no NaN, one instruction gives a NaN in `x` back.
  const auto* fixed = llvm::dyn_cast<llvm::Constant>(y);
  if ((op == Op::min || op == Op::max) && fixed != nullptr && !fixed->isNaN())
    return b_.CreateSelect(op == Op::min ? b_.CreateFCmpOLT(y, x) : b_.CreateFCmpOGT(y, x), y, x);
  switch (op) {
    case Op::neg: return b_.CreateFNeg(x);
    case Op::abs: return b_.CreateUnaryIntrinsic(intrinsic::fabs, x);
    case Op::floor: return b_.CreateUnaryIntrinsic(intrinsic::floor, x);
    case Op::ceil: return b_.CreateUnaryIntrinsic(intrinsic::ceil, x);
    case Op::round: return b_.CreateUnaryIntrinsic(intrinsic::roundeven, x);
    case Op::trunc: return b_.CreateUnaryIntrinsic(intrinsic::trunc, x);
    case Op::sqrt: return b_.CreateUnaryIntrinsic(intrinsic::sqrt, x);
    case Op::is_nan: return is_nan();
    case Op::add: return b_.CreateFAdd(x, y);
    case Op::sub: return b_.CreateFSub(x, y);
    case Op::mul: return b_.CreateFMul(x, y);
    case Op::div: return b_.CreateFDiv(x, y);
    case Op::copysign: return b_.CreateCopySign(x, y);
    case Op::min:
      return b_.CreateSelect(is_nan(), x, b_.CreateSelect(b_.CreateFCmpOLT(x, y), x, y));
    case Op::max:
      return b_.CreateSelect(is_nan(), x, b_.CreateSelect(b_.CreateFCmpOGT(x, y), x, y));
    case Op::eq: return b_.CreateFCmpOEQ(x, y);
    case Op::ne: return b_.CreateFCmpUNE(x, y);
    case Op::lt: return b_.CreateFCmpOLT(x, y);
    case Op::le: return b_.CreateFCmpOLE(x, y);
    default: return math_.apply(op, x, y);
  }
}

llvm::Value* ElementwiseEmitter::on_integers(Op op, bool is_signed, llvm::Value* x,
                                             llvm::Value* y) {
  const auto less = [&](llvm::Value* a, llvm::Value* c) {
    return is_signed ? b_.CreateICmpSLT(a, c) : b_.CreateICmpULT(a, c);
  };
  switch (op) {
    case Op::neg: return b_.CreateNeg(x);
    case Op::abs: return b_.CreateSelect(less(x, Builder::integer_like(x, 0)), b_.CreateNeg(x), x);
    case Op::floor:
    case Op::ceil:
    case Op::round:
    case Op::trunc: return x;
    case Op::is_nan: return b_.getFalse();
    case Op::add: return b_.CreateAdd(x, y);
    case Op::sub: return b_.CreateSub(x, y);
    case Op::mul: return b_.CreateMul(x, y);
    case Op::div_trunc: return quotient(is_signed, x, y);
    case Op::fmod: return b_.CreateSub(x, b_.CreateMul(quotient(is_signed, x, y), y));
    case Op::pow: return power(is_signed, x, y);
    case Op::min: return b_.CreateSelect(less(x, y), x, y);
    case Op::max: return b_.CreateSelect(less(x, y), y, x);
    case Op::bit_and: return b_.CreateAnd(x, y);
    case Op::bit_or: return b_.CreateOr(x, y);
    case Op::bit_xor: return b_.CreateXor(x, y);
    case Op::shl:
    case Op::shr: return shift(op, is_signed, x, y);
    case Op::philox: return philox::bits(Word{&b_, x}, Word{&b_, y}).value;
    case Op::eq: return b_.CreateICmpEQ(x, y);
    case Op::ne: return b_.CreateICmpNE(x, y);
    case Op::lt: return less(x, y);
    case Op::le: return b_.CreateNot(less(y, x));
    default: fail_internally(strformat("{} has no lowering for integers", op));
  }
}

llvm::Value* ElementwiseEmitter::shift(Op op, bool is_signed, llvm::Value* x, llvm::Value* count) {
  llvm::Value* most = Builder::integer_like(x, x->getType()->getScalarSizeInBits() - 1);
  llvm::Value* fits = b_.CreateICmpULE(count, most);
  count = b_.CreateSelect(fits, count, most);
  if (op == Op::shr && is_signed) return b_.CreateAShr(x, count);
  return b_.CreateSelect(fits, op == Op::shl ? b_.CreateShl(x, count) : b_.CreateLShr(x, count),
                         Builder::integer_like(x, 0));
}

llvm::Value* ElementwiseEmitter::quotient(bool is_signed, llvm::Value* x, llvm::Value* y) {
  llvm::Value* one = Builder::integer_like(y, 1);
  if (!is_signed) return b_.CreateUDiv(x, b_.CreateSelect(b_.CreateIsNull(y), one, y));
  // The lowest integer over -1 would trap, as zero would.
  llvm::Value* negates = b_.CreateICmpEQ(y, Builder::integer_like(y, -1));
  llvm::Value* safe = b_.CreateSelect(b_.CreateOr(negates, b_.CreateIsNull(y)), one, y);
  return b_.CreateSelect(negates, b_.CreateNeg(x), b_.CreateSDiv(x, safe));
}

llvm::Value* ElementwiseEmitter::power(bool is_signed, llvm::Value* base, llvm::Value* exponent) {
  llvm::Type* type = base->getType();
  llvm::Value* one = Builder::integer_like(base, 1);
  llvm::AllocaInst* result = b_.variable(type);
  llvm::AllocaInst* square = b_.variable(type);
  llvm::AllocaInst* bits = b_.variable(type);
  b_.CreateStore(one, result);
  b_.CreateStore(base, square);
  b_.CreateStore(exponent, bits);
  b_.loop(b_.getInt64(0), b_.getInt64(type->getScalarSizeInBits()), 1, [&](llvm::Value* /*bit*/) {
    llvm::Value* factor = b_.read(square);
    llvm::Value* is_set = b_.CreateIsNotNull(b_.CreateAnd(b_.read(bits), one));
    b_.CreateStore(b_.CreateMul(b_.read(result), b_.CreateSelect(is_set, factor, one)), result);
    b_.CreateStore(b_.CreateMul(factor, factor), square);
    b_.CreateStore(b_.CreateLShr(b_.read(bits), one), bits);
  });
  if (!is_signed) return b_.read(result);
  llvm::Value* is_unit = b_.CreateICmpEQ(on_integers(Op::abs, true, base, base), one);
  llvm::Value* whole = b_.CreateOr(b_.CreateIsNotNeg(exponent), is_unit);
  return b_.CreateSelect(whole, b_.read(result), Builder::integer_like(base, 0));
}

llvm::Value* ElementwiseEmitter::cast(llvm::Value* x, DType from, DType to) {
  if (is_half(from)) return widen_half(x, from);
  if (is_half(to)) return narrow_to_half(x, to);
  llvm::Type* type = Builder::shaped_like(x, b_.type_of(to));
  if (to == DType::boolean)
    return apply(Op::ne, from, x, llvm::Constant::getNullValue(x->getType()));
  if (is_float(from)) return is_float(to) ? b_.CreateFPCast(x, type) : truncate(x, to);
  if (!is_float(to)) return b_.CreateIntCast(x, type, is_signed(from));
  return is_signed(from) ? b_.CreateSIToFP(x, type) : b_.CreateUIToFP(x, type);
}

llvm::Value* ElementwiseEmitter::widen_half(llvm::Value* bits, DType from) {
  llvm::Type* wide = Builder::shaped_like(bits, b_.getFloatTy());
  if (from == DType::f16)
    return b_.CreateFPExt(b_.CreateBitCast(bits, Builder::shaped_like(bits, b_.getHalfTy())), wide);
  return b_.CreateBitCast(
      b_.CreateShl(b_.CreateZExt(bits, Builder::shaped_like(bits, b_.getInt32Ty())), 16), wide);
}

llvm::Value* ElementwiseEmitter::narrow_to_half(llvm::Value* x, DType to) {
  llvm::Type* narrow = Builder::shaped_like(x, b_.getInt16Ty());
  if (to == DType::f16)
    return b_.CreateBitCast(b_.CreateFPTrunc(x, Builder::shaped_like(x, b_.getHalfTy())), narrow);
  llvm::Value* bits = b_.CreateBitCast(x, Builder::shaped_like(x, b_.getInt32Ty()));
  llvm::Value* tie_breaker = b_.CreateAnd(b_.CreateLShr(bits, 16), 1);
  llvm::Value* rounded =
      b_.CreateAdd(b_.CreateAdd(bits, Builder::integer_like(bits, 0x7fff)), tie_breaker);
  llvm::Value* quiet_nan = Builder::integer_like(bits, 0x7fc0);
  return b_.CreateTrunc(
      b_.CreateSelect(b_.CreateFCmpUNO(x, x), quiet_nan, b_.CreateLShr(rounded, 16)), narrow);
}

llvm::Value* ElementwiseEmitter::truncate(llvm::Value* x, DType to) {
  const int width = to == DType::i64 || to == DType::u8 ? 64 : 32;
  llvm::Value* whole = b_.CreateFPToSI(x, Builder::shaped_like(x, b_.getIntNTy(width)));
  llvm::Value* fits = b_.CreateFCmpOLT(b_.CreateUnaryIntrinsic(intrinsic::fabs, x),
                                       Builder::real_like(x, std::ldexp(1, width - 1)));
  llvm::Value* lowest =
      llvm::ConstantInt::get(whole->getType(), llvm::APInt::getSignedMinValue(width));
  return b_.CreateTrunc(b_.CreateSelect(fits, whole, lowest),
                        Builder::shaped_like(x, b_.type_of(to)));
}

}  // namespace supple

#include "codegen/cpu/emit_access.h"

#include <llvm/Analysis/VectorUtils.h>
#include <llvm/IR/InlineAsm.h>

namespace supple {
namespace {

/// `mask`, behind an empty instruction that LLVM cannot see through. On AVX2, LLVM 19 can turn the
/// half of a masked load whose mask it knows to be off into a plain load, which may fault.
llvm::Value* opaque(Builder& b, llvm::Value* mask) {
  if (b.isa() != Isa::avx2) return mask;
  constexpr int lanes = lanes_of(Isa::avx2);
  llvm::Type* words = llvm::FixedVectorType::get(b.getInt32Ty(), lanes);
  auto* barrier =
      llvm::InlineAsm::get(llvm::FunctionType::get(words, {words}, false), "", "=x,0", false);
  std::vector<llvm::Value*> parts;
  for (int first = 0; first < b.lanes(); first += lanes) {
    llvm::Value* part = b.CreateShuffleVector(mask, llvm::createSequentialMask(first, lanes, 0));
    llvm::CallInst* hidden = b.CreateCall(barrier, {b.CreateSExt(part, words)});
    hidden->setDoesNotAccessMemory();
    parts.push_back(hidden);
  }
  return b.CreateIsNeg(parts.size() == 1 ? parts[0] : llvm::concatenateVectors(b, parts));
}

}  // namespace

void AccessEmitter::bind_lanes(Expr variable, llvm::Value* first) {
  lane_variable_ = variable;
  bind(variable, first);
}

llvm::Value* AccessEmitter::combine(sym::Kind kind, llvm::Value* x, llvm::Value* y) {
  b_.unify(x, y);
  llvm::Value* one = Builder::integer_like(x, 1);
  switch (kind) {
    case sym::Kind::sum: return b_.CreateAdd(x, y);
    case sym::Kind::min: return b_.CreateSelect(b_.CreateICmpSLT(x, y), x, y);
    case sym::Kind::max: return b_.CreateSelect(b_.CreateICmpSLT(x, y), y, x);
    case sym::Kind::broadcast: return b_.CreateSelect(b_.CreateICmpEQ(x, one), y, x);
    case sym::Kind::mod:
      return b_.CreateSub(x, b_.CreateMul(combine(sym::Kind::floor_div, x, y), y));
    default: SUPPLE_ASSERT(kind == sym::Kind::floor_div);
  }
  // Flipping a negative number's bits before and after makes the division round down. The divisor
  // is 0 only in the offset of an empty tensor, which a guard keeps from being read.
  llvm::Value* sign = b_.CreateAShr(x, 63);
  return b_.CreateXor(b_.CreateUDiv(b_.CreateXor(x, sign), combine(sym::Kind::max, y, one)), sign);
}

llvm::Value* AccessEmitter::evaluate(Expr expr, bool first_lane_only) {
  if (expr.is_constant()) return b_.getInt64(expr.constant());
  if (const auto bound = values_.find(expr); bound != values_.end()) {
    if (expr != lane_variable_ || first_lane_only) return bound->second;
    return b_.CreateAdd(b_.splat(bound->second), b_.lane_numbers(b_.getInt64Ty()));
  }
  SUPPLE_ASSERT(expr.kind() != sym::Kind::symbol && expr.kind() != sym::Kind::index);
  const auto part = [&](Expr inner) { return evaluate(inner, first_lane_only); };
  const std::vector<Expr>& operands = expr.node().operands;
  if (expr.kind() == sym::Kind::select) {
    llvm::Value* condition = part(operands[0]);
    llvm::Value* if_positive = part(operands[1]);
    llvm::Value* otherwise = part(operands[2]);
    return b_.select(b_.CreateICmpSGT(condition, Builder::integer_like(condition, 0)), if_positive,
                     otherwise);
  }
  llvm::Value* result = nullptr;
  const auto fold = [&](llvm::Value* next) {
    result = result == nullptr ? next : combine(expr.kind(), result, next);
  };
  for (const Expr operand : operands) fold(part(operand));
  for (const sym::Term& term : expr.node().terms) {
    llvm::Value* product = b_.getInt64(term.coefficient);
    for (const Expr factor : term.factors) {
      llvm::Value* value = part(factor);
      b_.unify(product, value);
      product = b_.CreateMul(value, product);
    }
    fold(product);
  }
  return result;
}

llvm::Value* AccessEmitter::lane_stride(const Statement& access) {
  bool follows_lanes = false;
  bool follows_data = false;
  sym::for_each_atom(access.expr, [&](Expr atom) {
    const auto bound = values_.find(atom);
    follows_lanes |= atom == lane_variable_;
    follows_data |= bound != values_.end() && Builder::is_vector(bound->second);
  });
  if (follows_data) return nullptr;
  if (!follows_lanes) return b_.getInt64(0);
  return access.lane_stride ? evaluate(*access.lane_stride) : nullptr;
}

llvm::Value* AccessEmitter::load_one(llvm::Type* element, llvm::Value* address,
                                     llvm::Value* active) {
  const auto load = [&]() -> llvm::Value* { return b_.CreateLoad(element, address); };
  if (active == nullptr) return load();
  return b_.choose(b_.any_lane(active), load,
                   [&]() -> llvm::Value* { return llvm::Constant::getNullValue(element); });
}

llvm::Value* AccessEmitter::load(const Statement& access, llvm::Value* buffer,
                                 llvm::Value* active) {
  // A masked load with no lane on can take as long as hundreds of plain ones.
  if (active != nullptr && !Builder::is_vector(active) && lane_stride(access) != b_.getInt64(0)) {
    return b_.choose(
        active, [&] { return load(access, buffer, nullptr); },
        [&] { return llvm::Constant::getNullValue(b_.vector_of(b_.type_of(access.dtype))); });
  }
  llvm::Type* element = b_.type_of(stored_as(access.dtype));
  llvm::Type* vector = b_.vector_of(element);
  const llvm::Align alignment(size_of(access.dtype));
  llvm::Value* zeros = llvm::Constant::getNullValue(vector);
  const auto mask = [&] { return active == nullptr ? nullptr : opaque(b_, b_.splat(active)); };
  const auto address = [&](bool first_lane_only) {
    return b_.CreateGEP(element, buffer, evaluate(access.expr, first_lane_only));
  };

  const auto gathered = [&]() -> llvm::Value* {
    return b_.CreateMaskedGather(vector, b_.splat(address(false)), alignment, mask(), zeros);
  };
  const auto contiguous = [&]() -> llvm::Value* {
    if (active == nullptr) return b_.CreateAlignedLoad(vector, address(true), alignment);
    return b_.CreateMaskedLoad(vector, address(true), alignment, mask(), zeros);
  };
  // On many CPUs a gather instruction takes longer than loading its elements one by one.
  llvm::Value* const stride = lane_stride(access);
  const auto strided = [&]() -> llvm::Value* {
    if (active != nullptr) return gathered();
    llvm::Value* first = address(true);
    llvm::Value* lanes = zeros;
    for (int lane = 0; lane < b_.lanes(); ++lane) {
      llvm::Value* place = b_.CreateGEP(element, first, b_.CreateMul(stride, b_.getInt64(lane)));
      lanes = b_.CreateInsertElement(lanes, b_.CreateLoad(element, place), lane);
    }
    return lanes;
  };
  // A tail always has an active lane, so only a guard can keep a single element from being read.
  const auto single = [&] {
    return load_one(element, address(true), access.guard ? active : nullptr);
  };

  llvm::Value* value = nullptr;
  if (stride == nullptr) {
    value = gathered();
  } else if (stride == b_.getInt64(0)) {
    value = single();
  } else {
    // A stride that is known only at run time is nearly always that of a broadcast: 1 or 0.
    value = b_.choose(b_.CreateICmpEQ(stride, b_.getInt64(1)), contiguous, [&] {
      return b_.choose(b_.CreateIsNull(stride), [&] { return b_.splat(single()); }, strided);
    });
  }
  return access.dtype == DType::boolean ? b_.CreateIsNotNull(value) : value;
}

void AccessEmitter::prefetch(const Statement& access, llvm::Value* buffer, llvm::Value* index) {
  if (index != nullptr) std::swap(index, values_.at(access.variable));
  llvm::Value* offset = evaluate(access.expr, true);
  if (index != nullptr) values_.at(access.variable) = index;
  if (Builder::is_vector(offset)) return;
  // It is a read of data, for the second level of the cache.
  b_.CreateIntrinsic(llvm::Intrinsic::prefetch, {b_.getPtrTy()},
                     {b_.CreateGEP(b_.type_of(stored_as(access.dtype)), buffer, offset),
                      b_.getInt32(0), b_.getInt32(2), b_.getInt32(1)});
}

void AccessEmitter::store(const Statement& access, llvm::Value* buffer, llvm::Value* value,
                          llvm::Value* active) {
  llvm::Type* element = b_.type_of(stored_as(access.dtype));
  const llvm::Align alignment(size_of(access.dtype));
  if (access.dtype == DType::boolean)
    value = b_.CreateZExt(value, Builder::shaped_like(value, element));
  llvm::Value* stride = lane_stride(access);
  const bool is_single = stride == b_.getInt64(0) && !Builder::is_vector(value);
  const bool is_contiguous = stride == b_.getInt64(1);
  llvm::Value* address = b_.CreateGEP(element, buffer, evaluate(access.expr, is_contiguous));
  if (is_single) {
    b_.CreateStore(value, address);
  } else if (!is_contiguous) {
    b_.CreateMaskedScatter(b_.splat(value), b_.splat(address), alignment, active);
  } else if (active == nullptr) {
    b_.CreateAlignedStore(b_.splat(value), address, alignment);
  } else {
    b_.CreateMaskedStore(b_.splat(value), address, alignment, active);
  }
}

}  // namespace supple

// LLVM's instruction builder, with what explicit-vector code adds to it.
//
// A value is a scalar when it is the same in every lane, and a vector otherwise. Booleans are i1,
// and the 16-bit floats are their bits as i16.
#pragma once

#include <llvm/IR/IRBuilder.h>

#include <array>

#include "base/function_ref.h"
#include "base/number.h"
#include "kernels/cpu.h"

namespace supple {

class Builder : public llvm::IRBuilder<> {
 public:
  /// Starts the body of `function`. Each of its vectors is so many of the CPU's.
  Builder(llvm::Function& function, Isa isa, int vectors)
      : IRBuilder(function.getContext()),
        function_(function),
        isa_(isa),
        lanes_(lanes_of(isa) * vectors) {
    SetInsertPoint(new_block());
  }

  [[nodiscard]] Isa isa() const { return isa_; }
  [[nodiscard]] int lanes() const { return lanes_; }
  static bool is_vector(const llvm::Value* value) { return value->getType()->isVectorTy(); }

  llvm::Type* type_of(DType dtype) {
    if (dtype == DType::boolean) return getInt1Ty();
    if (dtype == DType::f32) return getFloatTy();
    return dtype == DType::f64 ? getDoubleTy() : getIntNTy(8 * size_of(dtype));
  }

  llvm::Type* vector_of(llvm::Type* element) const {
    return llvm::FixedVectorType::get(element, lanes_);
  }

  /// `element`, or a vector of it if `value` is a vector.
  static llvm::Type* shaped_like(const llvm::Value* value, llvm::Type* element) {
    return value->getType()->getWithNewType(element);
  }

  static llvm::Value* real_like(const llvm::Value* value, double number) {
    return llvm::ConstantFP::get(value->getType(), number);
  }

  static llvm::Value* integer_like(const llvm::Value* value, std::int64_t number) {
    return llvm::ConstantInt::getSigned(value->getType(), number);
  }

  llvm::Value* constant(Number number, DType dtype) {
    if (is_float(dtype)) return llvm::ConstantFP::get(type_of(dtype), as_real(number));
    return llvm::ConstantInt::getSigned(type_of(dtype), std::get<std::int64_t>(number));
  }

  llvm::Value* splat(llvm::Value* value) {
    return is_vector(value) ? value : CreateVectorSplat(lanes_, value);
  }

  /// Makes all of them vectors if any is one.
  template <class... Values>
  void unify(Values*&... values) {
    if ((is_vector(values) || ...)) ((values = splat(values)), ...);
  }

  /// 0, 1, 2 and so on.
  llvm::Value* lane_numbers(llvm::Type* integer) { return CreateStepVector(vector_of(integer)); }

  /// The conjunction of two conditions, either of which may be null for "always".
  llvm::Value* both(llvm::Value* a, llvm::Value* b) {
    if (a == nullptr || b == nullptr) return a == nullptr ? b : a;
    unify(a, b);
    return CreateAnd(a, b);
  }

  /// One bit for each lane.
  llvm::Value* bits_of(llvm::Value* condition) {
    return is_vector(condition) ? CreateBitCast(condition, getIntNTy(lanes_)) : condition;
  }

  llvm::Value* any_lane(llvm::Value* condition) { return CreateIsNotNull(bits_of(condition)); }

  llvm::Value* select(llvm::Value* condition, llvm::Value* a, llvm::Value* b) {
    unify(condition, a, b);
    return CreateSelect(condition, a, b);
  }

  llvm::BasicBlock* new_block() { return llvm::BasicBlock::Create(getContext(), "", &function_); }

  /// A variable on the stack, which LLVM moves to a register where it can.
  llvm::AllocaInst* variable(llvm::Type* type) {
    llvm::BasicBlock& entry = function_.getEntryBlock();
    return llvm::IRBuilder<>(&entry, entry.begin()).CreateAlloca(type);
  }

  llvm::Value* read(llvm::AllocaInst* variable) {
    return CreateLoad(variable->getAllocatedType(), variable);
  }

  void when(llvm::Value* condition, FunctionRef<void()> body) {
    llvm::BasicBlock* taken = new_block();
    llvm::BasicBlock* after = new_block();
    CreateCondBr(condition, taken, after);
    SetInsertPoint(taken);
    body();
    CreateBr(after);
    SetInsertPoint(after);
  }

  /// Evaluates only the side that `condition` picks.
  llvm::Value* choose(llvm::Value* condition, FunctionRef<llvm::Value*()> if_true,
                      FunctionRef<llvm::Value*()> if_false) {
    if (const auto* known = llvm::dyn_cast<llvm::ConstantInt>(condition)) {
      return known->isOne() ? if_true() : if_false();
    }
    std::array<llvm::BasicBlock*, 2> sides = {new_block(), new_block()};
    std::array<llvm::Value*, 2> values{};
    llvm::BasicBlock* after = new_block();
    CreateCondBr(condition, sides[0], sides[1]);
    for (size_t side = 0; side < 2; ++side) {
      SetInsertPoint(sides[side]);
      values[side] = side == 0 ? if_true() : if_false();
      sides[side] = CreateBr(after)->getParent();
    }
    SetInsertPoint(after);
    llvm::PHINode* result = CreatePHI(values[0]->getType(), 2);
    for (size_t side = 0; side < 2; ++side) result->addIncoming(values[side], sides[side]);
    return result;
  }

  /// `for (i = begin; i < end; i += step) body(i)`, on i64.
  void loop(llvm::Value* begin, llvm::Value* end, std::int64_t step,
            FunctionRef<void(llvm::Value*)> body) {
    when(CreateICmpSLT(begin, end), [&] {
      llvm::BasicBlock* before = GetInsertBlock();
      llvm::BasicBlock* top = new_block();
      CreateBr(top);
      SetInsertPoint(top);
      llvm::PHINode* counter = CreatePHI(getInt64Ty(), 2);
      counter->addIncoming(begin, before);
      body(counter);
      llvm::Value* next = CreateNSWAdd(counter, getInt64(step));
      counter->addIncoming(next, GetInsertBlock());
      llvm::BasicBlock* after = new_block();
      CreateCondBr(CreateICmpSLT(next, end), top, after);
      SetInsertPoint(after);
    });
  }

 private:
  llvm::Function& function_;
  Isa isa_;
  int lanes_;
};

}  // namespace supple

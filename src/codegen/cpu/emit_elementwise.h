// The CPU's lowering of each elementwise op, for scalars and vectors alike.
#pragma once

#include <span>

#include "codegen/cpu/emit_math.h"

namespace supple {

class ElementwiseEmitter {
 public:
  /// `helpers` is the kernel's table of math helpers.
  ElementwiseEmitter(Builder& builder, llvm::Value* helpers)
      : b_(builder), math_(builder, helpers) {}

  /// A `SUPPLE_ELEMENTWISE` op on operands of `dtype`; `y` is ignored by a unary op. Dividing an
  /// integer by zero gives some value and does not trap: reporting it is the caller's job.
  llvm::Value* apply(Op op, DType dtype, llvm::Value* x, llvm::Value* y);
  llvm::Value* cast(llvm::Value* x, DType from, DType to);
  llvm::Value* exp_plus_one(llvm::Value* x) { return math_.exp_plus_one(x); }

 private:
  llvm::Value* on_floats(Op op, llvm::Value* x, llvm::Value* y);
  llvm::Value* on_integers(Op op, bool is_signed, llvm::Value* x, llvm::Value* y);
  llvm::Value* shift(Op op, bool is_signed, llvm::Value* x, llvm::Value* count);
  llvm::Value* quotient(bool is_signed, llvm::Value* x, llvm::Value* y);
  llvm::Value* power(bool is_signed, llvm::Value* base, llvm::Value* exponent);
  llvm::Value* widen_half(llvm::Value* bits, DType from);
  llvm::Value* narrow_to_half(llvm::Value* x, DType to);
  llvm::Value* truncate(llvm::Value* x, DType to);

  Builder& b_;
  MathEmitter math_;
};

}  // namespace supple

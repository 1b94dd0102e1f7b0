// The math functions that no instruction computes: inline for the common ones on f32, and otherwise
// through the runtime's table of helpers.
#pragma once

#include <span>

#include "codegen/cpu/builder.h"
#include "ir/op.h"

namespace supple {

class MathEmitter {
 public:
  MathEmitter(Builder& builder, llvm::Value* helpers) : b_(builder), helpers_(helpers) {}

  /// `y` is ignored by a unary op. Each lane's result depends on that lane alone.
  llvm::Value* apply(Op op, llvm::Value* x, llvm::Value* y);
  /// For f32. It has the bits of `exp(x) + 1`, in fewer instructions.
  llvm::Value* exp_plus_one(llvm::Value* x);

 private:
  /// A power of e, as (1 + growth) * 2^n.
  struct Exponential {
    llvm::Value* growth;
    llvm::Value* field;  ///< An i32 whose low bits are n plus a bias.
  };

  llvm::Value* call_helper(Op op, llvm::Value* x, llvm::Value* y);
  llvm::Value* multiply_add(llvm::Value* x, llvm::Value* y, llvm::Value* z);
  llvm::Value* coefficient(llvm::Value* like, float number);
  llvm::Value* polynomial(llvm::Value* x, std::span<const float> coefficients);
  /// Its highest coefficient is 1, and is left out.
  llvm::Value* monic_polynomial(llvm::Value* x, std::span<const float> coefficients);
  /// A NaN stays.
  llvm::Value* within(llvm::Value* x, double low, double high);
  Exponential split_exp(llvm::Value* x, int bias);
  llvm::Value* power_of_two(llvm::Value* field);
  llvm::Value* exp(llvm::Value* x);
  llvm::Value* normal_cdf(llvm::Value* x);
  llvm::Value* normal_cdf_by_erf(llvm::Value* x);
  llvm::Value* logarithm(llvm::Value* x, bool in_bits);
  llvm::Value* log1p(llvm::Value* x);
  llvm::Value* sine(Op op, llvm::Value* x);
  llvm::Value* saturating_ratio(llvm::Value* x, float limit, std::span<const float> numerator,
                                std::span<const float> denominator);

  Builder& b_;
  llvm::Value* helpers_;
};

}  // namespace supple

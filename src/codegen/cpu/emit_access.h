// Offsets, loads and stores in explicit-vector code.
#pragma once

#include <unordered_map>

#include "codegen/cpu/builder.h"
#include "loops/loop_ir.h"

namespace supple {

class AccessEmitter {
 public:
  explicit AccessEmitter(Builder& builder) : b_(builder) {}

  /// Gives a symbol or a variable its value, a scalar or a vector.
  void bind(Expr variable, llvm::Value* value) { values_[variable] = value; }
  /// Gives a variable consecutive values in the lanes, from the scalar `first`.
  void bind_lanes(Expr variable, llvm::Value* first);

  llvm::Value* evaluate(Expr expr) { return evaluate(expr, false); }

  /// `active` says which lanes may touch memory, and is null when all may.
  llvm::Value* load(const Statement& access, llvm::Value* buffer, llvm::Value* active);
  void store(const Statement& access, llvm::Value* buffer, llvm::Value* value, llvm::Value* active);
  /// `index` is null, or the value that the statement's variable is to have.
  void prefetch(const Statement& access, llvm::Value* buffer, llvm::Value* index);

 private:
  llvm::Value* evaluate(Expr expr, bool first_lane_only);
  llvm::Value* combine(sym::Kind kind, llvm::Value* x, llvm::Value* y);
  /// How the offset changes from lane to lane, as a scalar; null if it does so unevenly.
  llvm::Value* lane_stride(const Statement& access);
  llvm::Value* load_one(llvm::Type* element, llvm::Value* address, llvm::Value* active);

  Builder& b_;
  std::unordered_map<Expr, llvm::Value*> values_;
  Expr lane_variable_;
};

}  // namespace supple

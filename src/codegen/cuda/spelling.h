// Numbers and integer expressions as CUDA C++.
#pragma once

#include <string>
#include <unordered_map>

#include "loops/loop_ir.h"

namespace supple::cuda {

/// An exact literal. `dtype` is not a 16-bit float.
std::string literal(Number number, DType dtype);

/// Knows a kernel's argument k as `n{k}`, and the variables that have been bound.
class SizeSpeller {
 public:
  explicit SizeSpeller(const Kernel& kernel);

  /// `text` has the kernel's type `Offset`.
  void bind(Expr variable, std::string text) { names_[variable] = std::move(text); }
  [[nodiscard]] std::string offset(Expr expr) const { return spell(expr, "Offset"); }
  [[nodiscard]] std::string wide(Expr expr) const { return spell(expr, "i64"); }

 private:
  [[nodiscard]] std::string spell(Expr expr, std::string_view type) const;
  [[nodiscard]] std::string spell_sum(Expr sum, std::string_view type) const;

  std::unordered_map<Expr, std::string> names_;
};

}  // namespace supple::cuda

// MLIR's text: types, SSA names, nested blocks, and sizes as `index` values that are computed once.
#pragma once

#include <string>
#include <unordered_map>
#include <vector>

#include "base/fail.h"
#include "base/number.h"
#include "ir/type.h"
#include "sym/constraint.h"

namespace supple::mlir {

using Name = std::string;
using Names = std::vector<Name>;

/// A tensor in the text. A scalar is one of rank 0.
struct Ssa {
  Name name;
  Type type;
};

/// "%7 : tensor<?x4xf32>".
std::string typed(const Ssa& value);
/// MLIR's integers have no sign, so u8 is `i8`, and is read by the unsigned ops.
std::string_view element_type(DType dtype);
std::string tensor_type(const Type& type);
std::string string_literal(std::string_view text);

class Writer {
 public:
  Name new_name() { return strformat("%{}", count_++); }

  template <class... Arguments>
  void line(std::string_view pattern, const Arguments&... arguments) {
    text_.append(2 * (scopes_.size() - 1), ' ').append(strformat(pattern, arguments...)) += '\n';
  }

  /// Writes an op that has one result.
  template <class... Arguments>
  Name op(std::string_view pattern, const Arguments&... arguments) {
    Name name = new_name();
    line("{} = {}", name, strformat(pattern, arguments...));
    return name;
  }

  /// Indents what `work` writes, and forgets the sizes that it computed.
  void nested(FunctionRef<void()> work);

  /// An index variable is the loop of its number in the `linalg.generic` around it.
  Name size(Expr size);
  /// A list in which constants stand as numbers: "[%3, 4]".
  std::string sizes(const Shape& sizes);
  void bind(Expr atom, Name value) { scopes_.back()[atom] = std::move(value); }
  [[nodiscard]] bool is_bound(Expr size) const;
  void require(const sym::Constraint& constraint, std::string_view message);

  Name number(Number number, DType dtype);
  Ssa constant(const Tensor& tensor);

  [[nodiscard]] const std::string& text() const { return text_; }

 private:
  [[nodiscard]] const Name* find(Expr size) const;
  Name compute(Expr size);
  Name product(int64_t coefficient, std::span<const Expr> atoms);
  Name sum(const std::vector<sym::Term>& terms);
  Name divide(Expr size);

  std::string text_;
  int64_t count_ = 0;
  std::vector<std::unordered_map<Expr, Name>> scopes_{1};
};

}  // namespace supple::mlir

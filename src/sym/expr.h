// Integer expressions over sizes, such as `batch*seq`, `(h + 1)//2` or `min(seq, 512)`.
//
// An expression is a polynomial in atoms, kept in one canonical form and interned in a `Context`,
// so `==` compares structure in constant time. Arithmetic that overflows 64 bits throws.
#pragma once

#include <cstdint>
#include <limits>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/function_ref.h"
#include "base/integers.h"

namespace supple::sym {

class Context;
struct Node;

/// Inclusive bounds. The ends of `int64_t` stand for "unbounded".
struct Range {
  static constexpr int64_t lowest = std::numeric_limits<int64_t>::min();
  static constexpr int64_t highest = std::numeric_limits<int64_t>::max();

  int64_t low = lowest;
  int64_t high = highest;

  [[nodiscard]] bool contains(int64_t value) const { return low <= value && value <= high; }
};

enum class Kind : std::uint8_t {
  symbol,     ///< A size, or an integer argument, that each call gives a value.
  index,      ///< A position below its one operand: a loop variable.
  floor_div,  ///< Two operands.
  mod,        ///< Two operands.
  min,        ///< Two or more operands, as have the next two.
  max,
  broadcast,
  select,  ///< Three operands.
  sum,     ///< A polynomial; every other kind but `constant` is an atom.
  constant,
};

/// A small value, valid while its context lives. Constants need no context.
class Expr {
 public:
  constexpr Expr(int64_t constant = 0) : constant_(constant) {}
  explicit Expr(const Node& node) : node_(&node) {}

  [[nodiscard]] bool is_constant() const { return node_ == nullptr; }
  /// The value of a constant.
  [[nodiscard]] int64_t constant() const;
  /// The node of anything but a constant.
  [[nodiscard]] const Node& node() const { return *node_; }
  [[nodiscard]] Kind kind() const;
  [[nodiscard]] Range range() const;
  [[nodiscard]] size_t hash() const;
  /// About how long it takes to walk or print.
  [[nodiscard]] int64_t weight() const;
  bool operator==(const Expr&) const = default;

 private:
  const Node* node_ = nullptr;
  int64_t constant_ = 0;
};

/// `coefficient` times the product of `factors`: atoms, in order, repeated for powers.
struct Term {
  int64_t coefficient = 1;
  std::vector<Expr> factors;
  bool operator==(const Term&) const = default;
};

struct Node {
  Kind kind = Kind::symbol;
  int64_t number = 0;          ///< Tells symbols apart, and indices of the same extent.
  std::vector<Expr> operands;  ///< Of an atom. For an abbreviation, what it stands for.
  std::vector<Term> terms;     ///< Of a sum: highest degree first, so the constant is last.
  std::string name;            ///< Of a symbol.
  Range assumed;               ///< What the context was told about this node.
  Range range;                 ///< That, narrowed by what follows from its parts.
  size_t hash = 0;
  int64_t weight = 1;  ///< The nodes in it, counting a shared one each time it appears.
  Context* context = nullptr;
};

inline Kind Expr::kind() const { return is_constant() ? Kind::constant : node_->kind; }
inline Range Expr::range() const {
  return is_constant() ? Range{constant_, constant_} : node_->range;
}
inline size_t Expr::hash() const { return is_constant() ? constant_ : node_->hash; }
inline int64_t Expr::weight() const { return is_constant() ? 1 : node_->weight; }

/// A total order by structure, the same on every run.
bool operator<(Expr a, Expr b);

Expr operator+(Expr a, Expr b);
Expr operator-(Expr a, Expr b);
Expr operator-(Expr a);
Expr operator*(Expr a, Expr b);
/// Adding many parts one at a time would take quadratic time.
Expr total(std::span<const Expr> parts);

/// Division has a meaning only where `b` is positive: whoever divides must make sure of that.
Expr floor_div(Expr a, Expr b);
Expr ceil_div(Expr a, Expr b);
/// In [0, b).
Expr mod(Expr a, Expr b);
Expr min(Expr a, Expr b);
Expr max(Expr a, Expr b);
/// Whichever size is not 1. It has a meaning only where the sizes are equal or one of them is 1.
Expr broadcast(Expr a, Expr b);
Expr broadcast_all(const std::vector<Expr>& sizes);
/// `condition > 0 ? if_positive : otherwise`.
Expr select(Expr condition, Expr if_positive, Expr otherwise);

/// `a / b`, if that divides term by term.
std::optional<Expr> exact_quotient(Expr a, Expr b);
/// The `c` for which `expr` is `c*atom + rest`, if `atom` is in neither `c` nor `rest`.
std::optional<Expr> coefficient(Expr expr, Expr atom);

/// Whether it has so many terms or operands that work on it must be rationed, as the length of a
/// join of hundreds of inputs has.
bool is_long(Expr expr);

/// Calls `visit` on each atom, inner ones first. An index's extent is not a part of it.
void for_each_atom(Expr expr, FunctionRef<void(Expr)> visit);
bool contains(Expr expr, Expr atom);
/// Each symbol in `expr`, once.
std::vector<Expr> symbols_in(Expr expr);
/// Rebuilds `expr` with each of its direct parts (factors or operands) passed through `change`.
Expr map_parts(Expr expr, FunctionRef<Expr(Expr)> change);
/// Rebuilds `expr` with each symbol and index passed through `change`.
Expr substitute(Expr expr, FunctionRef<Expr(Expr)> change);
Expr substitute(Expr expr, Expr variable, Expr value);

/// Text with Python's precedence. `name_of` names the symbols and indices.
std::string to_string(Expr expr, FunctionRef<std::string(Expr)> name_of);
std::string to_string(Expr expr);

}  // namespace supple::sym

template <>
struct std::hash<supple::sym::Expr> {
  std::size_t operator()(supple::sym::Expr expr) const { return expr.hash(); }
};

// The owner of a graph's expressions, and of the facts known about them.
#pragma once

#include <deque>
#include <string>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "sym/expr.h"

namespace supple::sym {

/// Building expressions changes the context, so one thread does that at a time. Reading and
/// printing them does not.
class Context {
 public:
  Context() = default;
  Context(const Context&) = delete;
  Context& operator=(const Context&) = delete;

  /// The symbol with this name, made on first use with `range`: by default that of a size.
  Expr symbol(const std::string& name, Range range = {.low = 0});
  [[nodiscard]] bool has_symbol(const std::string& name) const { return symbols_.contains(name); }
  /// Symbols are numbered in order from 0, so this is the number that the next one gets.
  [[nodiscard]] int64_t symbol_count() const { return std::ssize(symbols_); }
  /// A symbol for a size, named as no other is.
  Expr new_symbol();
  /// A symbol that stands for `size`, which has no index. An evaluator works out its value, and to
  /// all else it has only its range. It is for plans, as a graph's text could not say what it is.
  Expr abbreviation(Expr size);
  /// A variable in [0, extent), told from others by `number`. It is 0 when the extent is 1.
  Expr index(int64_t number, Expr extent);

  // The caller guarantees these facts from now on, usually by checking them at each call.
  void assume_equal(Expr a, Expr b);
  void assume_at_most(Expr a, Expr b);

  // The rest is for use inside `sym`.
  Expr intern(Node node);
  Expr simplify(Expr expr);
  /// Whether it follows from one fact, and from ranges, that `expr` is not negative.
  [[nodiscard]] bool has_fact_below(Expr expr) const;

 private:
  void assume_nonnegative(Expr expr);
  void narrow(Expr atom, Range range);
  std::optional<Expr> solve(Expr zero);
  void add_fact(Expr nonnegative);
  Expr cancel_exact_divisions(Expr expr);
  Expr store(Node node);

  std::deque<Node> nodes_;  ///< Parts come before the nodes made of them.
  std::unordered_multimap<size_t, const Node*> by_hash_;
  std::unordered_map<std::string, Expr> symbols_;
  int64_t next_new_symbol_ = 0;
  std::unordered_map<Expr, Expr> abbreviations_;
  std::vector<Expr> nonnegative_;
  /// The equalities that gave each replacement. They say nothing of an expression without its atom.
  std::unordered_multimap<Expr, Expr> solved_;
  std::unordered_map<Expr, Expr> replacements_;  ///< Atoms known to equal something simpler.
  std::unordered_map<Expr, Expr> simplified_;    ///< Emptied by each new fact.
};

/// `expr` rebuilt under everything that its context knows now.
Expr simplify(Expr expr);

/// The extent of an index.
inline Expr extent_of(Expr index) { return index.node().operands[0]; }

}  // namespace supple::sym

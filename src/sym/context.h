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
  /// A variable in [0, extent), told from others by `number`. It is 0 when the extent is 1.
  Expr index(int64_t number, Expr extent);

  // The caller guarantees these facts from now on, usually by checking them at each call.
  void assume_equal(Expr a, Expr b);
  void assume_at_most(Expr a, Expr b);

  // The rest is for use inside `sym`.
  Expr intern(Node node);
  Expr simplify(Expr expr);
  [[nodiscard]] const std::vector<Expr>& nonnegative_facts() const { return nonnegative_; }

 private:
  void assume_nonnegative(Expr expr);
  void narrow(Expr atom, Range range);
  void solve(Expr zero);
  Expr cancel_exact_divisions(Expr expr);
  Expr store(Node node);

  std::deque<Node> nodes_;  ///< Parts come before the nodes made of them.
  std::unordered_multimap<size_t, const Node*> by_hash_;
  std::unordered_map<std::string, Expr> symbols_;
  std::vector<Expr> nonnegative_;
  std::unordered_map<Expr, Expr> replacements_;  ///< Atoms known to equal something simpler.
  std::unordered_map<Expr, Expr> simplified_;    ///< Emptied by each new fact.
};

/// `expr` rebuilt under everything that its context knows now.
Expr simplify(Expr expr);

/// The extent of an index.
inline Expr extent_of(Expr index) { return index.node().operands[0]; }

}  // namespace supple::sym

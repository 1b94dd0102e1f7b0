// What PyTorch's symbols stand for in one graph, and its formulas in our terms.
#pragma once

#include "formats/aten/formula.h"
#include "ir/graph.h"

namespace supple::aten {

class Symbols {
 public:
  explicit Symbols(Graph& graph) : graph_(graph) {}
  /// The same sizes, for a region.
  Symbols(const Symbols& outer, Graph& region) : graph_(region), sizes_(outer.sizes_) {}

  /// Whether each symbol in the formula has been bound.
  [[nodiscard]] bool knows(const Formula& formula) const;
  /// Notes that the formula, which is not known, has this value. Its symbol is solved for, if it
  /// has just one that is unknown and is linear in that.
  void bind(const Formula& formula, Expr value);
  /// The same for a number that is in a scalar.
  void bind(const Formula& formula, Value scalar);

  /// An integer or a truth value, if it follows from sizes by integer arithmetic.
  std::optional<Expr> exact(const Formula& formula);
  /// An integer. If it is not `exact`, it is computed and read as a size that depends on data.
  Expr size(const Formula& formula);
  /// Any number, as a scalar.
  Value scalar(const Formula& formula);
  /// Has each call check a truth value. One that is not `exact` fixes its symbols at their hints,
  /// if they have them.
  void require(const Formula& condition, const std::string& reason);

 private:
  /// A real number that floating point holds exactly.
  struct Ratio {
    Expr numerator;
    int64_t denominator = 1;
  };

  std::optional<Ratio> ratio(const Formula& formula);
  std::optional<Expr> rounded(const Formula& formula);
  std::optional<Expr> difference(const Formula& comparison);
  std::optional<Expr> on_integers(const std::string& function, const Shape& x);
  Value on_scalars(const Formula& formula);
  bool fix_at_hints(const Formula& formula, const std::string& reason);

  Graph& graph_;
  std::vector<std::pair<Formula, Expr>> sizes_;
  std::vector<std::pair<std::string, Value>> scalars_;
};

}  // namespace supple::aten

#include "sym/prove.h"

#include <algorithm>

#include "sym/context.h"
#include "sym/polynomial.h"

namespace supple::sym {
namespace {

/// Proves `expr >= 0` by replacing one atom after another with a bound that can only lower it.
class SignProver {
 public:
  bool is_nonnegative(Expr expr) {
    if (expr.range().low >= 0) return true;
    if (expr.range().high < 0 || --steps_left_ < 0) return false;
    if (expr.node().context->has_fact_below(expr)) return true;
    std::vector<Expr> atoms;
    for (const Term& term : terms_of(expr)) {
      atoms.insert(atoms.end(), term.factors.begin(), term.factors.end());
    }
    // Compound atoms go first: their bounds mention symbols, which may then cancel.
    std::sort(atoms.rbegin(), atoms.rend());
    atoms.erase(std::unique(atoms.begin(), atoms.end()), atoms.end());
    // Each try takes time in the length, and bounding symbols one by one would run out of steps.
    if (is_long(expr)) atoms.resize(atoms[0].kind() == Kind::symbol ? 0 : 1);
    return std::ranges::any_of(atoms, [&](Expr atom) { return holds_at_bound(expr, atom); });
  }

 private:
  bool holds_at_bound(Expr expr, Expr atom) {
    const Division parts = divide_terms(expr, atom);
    const Expr slope = parts.quotient;
    const bool rising = slope.range().low >= 0;
    if (!rising && slope.range().high > 0) return false;
    const auto holds_at = [&](Expr value) {
      return is_nonnegative(slope * value + parts.remainder);
    };
    const std::vector<Expr>& operands = atom.node().operands;
    switch (atom.kind()) {
      case Kind::index:
      case Kind::mod: return holds_at(rising ? Expr(0) : operands.back() - 1);
      case Kind::min:
      case Kind::max:
        return rising == (atom.kind() == Kind::max) ? std::ranges::any_of(operands, holds_at)
                                                    : std::ranges::all_of(operands, holds_at);
      case Kind::select: return holds_at(operands[1]) && holds_at(operands[2]);
      case Kind::floor_div: {
        // d*(a//d) lies in (a - d, a], and a multiple of d that is above -d is not negative.
        const Expr d = operands[1];
        const Expr scaled = rising ? operands[0] - d + 1 : operands[0];
        if (is_nonnegative(slope * scaled + d * parts.remainder + d - 1)) return true;
        break;
      }
      default: break;
    }
    const int64_t bound = rising ? atom.range().low : atom.range().high;
    return bound != Range::lowest && bound != Range::highest && holds_at(bound);
  }

  int steps_left_ = 48;  // The search is exponential; real proofs take a handful of steps.
};

/// Whether `a + gap <= b`.
bool provably_apart(Expr a, Expr b, int64_t gap) {
  if (a.is_constant() && b.is_constant()) return gap == 0 ? !(b < a) : a < b;
  // Most questions are settled by ranges, with no difference to build.
  const Range left = a.range();
  const Range right = b.range();
  if (left.high < right.low || (gap == 0 && left.high == right.low && right.low != Range::lowest &&
                                left.high != Range::highest))
    return true;
  if (right.high < left.low) return false;
  try {
    return SignProver().is_nonnegative(b - a - gap);
  } catch (const Error& error) {
    rethrow_if_internal(error);
    return false;  // A bound overflowed, which proves nothing.
  }
}

/// Whether `whole` is a min or a max, as `kind` says, of all that `part` is and more.
bool chooses_among(Kind kind, Expr whole, Expr part) {
  if (whole.kind() != kind) return false;
  const auto parts =
      part.kind() == kind ? std::span(part.node().operands) : std::span<const Expr>(&part, 1);
  return std::ranges::includes(whole.node().operands, parts, std::less<>());
}

}  // namespace

bool provably_at_most(Expr a, Expr b) {
  return a == b || chooses_among(Kind::min, a, b) || chooses_among(Kind::max, b, a) ||
         provably_apart(a, b, 0);
}
bool provably_less(Expr a, Expr b) { return a != b && provably_apart(a, b, 1); }

bool provably_equal(Expr a, Expr b) {
  if (a == b) return true;
  a = simplify(a);
  b = simplify(b);
  return provably_at_most(a, b) && provably_at_most(b, a);
}

bool provably_differ(Expr a, Expr b) { return provably_less(a, b) || provably_less(b, a); }

bool provably_divides(Expr divisor, Expr multiple) {
  return divisor != 0 && simplify(mod(simplify(multiple), simplify(divisor))) == 0;
}

}  // namespace supple::sym

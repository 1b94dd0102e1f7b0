// The atoms that pick one of their operands: min, max, broadcast and select.
#include <algorithm>

#include "sym/polynomial.h"
#include "sym/prove.h"

namespace supple::sym {
namespace {

/// What `side` chooses between. A constant moves inside a min or a max, so that clamping a size
/// again and again does not nest deeper and deeper.
std::vector<Expr> alternatives(Kind kind, Expr side) {
  if (side.is_constant()) return {side};
  const Expr atom = terms_of(side)[0].factors[0];
  const Expr shift = side - atom;
  if (atom.kind() != kind || !shift.is_constant() || (kind == Kind::broadcast && shift != 0)) {
    return {side};
  }
  std::vector<Expr> parts = atom.node().operands;
  for (Expr& part : parts) part = part + shift;
  return parts;
}

/// Flattens nested atoms of one kind, and keeps only the operands that no other one `beats`.
template <class Beats>
Expr choose(Kind kind, Expr a, Expr b, Beats beats) {
  std::vector<Expr> candidates;
  for (const Expr side : {a, b}) {
    const std::vector<Expr> parts = alternatives(kind, side);
    candidates.insert(candidates.end(), parts.begin(), parts.end());
  }
  std::sort(candidates.rbegin(), candidates.rend());  // Constants first: they win ties.
  std::vector<Expr> kept;
  for (const Expr candidate : candidates) {
    const auto wins = [&](Expr other) { return other == candidate || beats(other, candidate); };
    if (std::ranges::any_of(kept, wins)) continue;
    std::erase_if(kept, [&](Expr other) { return beats(candidate, other); });
    kept.insert(kept.begin(), candidate);
  }
  return kept.size() == 1 ? kept[0] : make_atom(kind, std::move(kept));
}

}  // namespace

Expr min(Expr a, Expr b) { return choose(Kind::min, a, b, provably_at_most); }

Expr max(Expr a, Expr b) {
  return choose(Kind::max, a, b, [](Expr x, Expr y) { return provably_at_most(y, x); });
}

Expr broadcast(Expr a, Expr b) {
  return choose(Kind::broadcast, a, b,
                [](Expr x, Expr y) { return y == 1 || !x.range().contains(1); });
}

Expr select(Expr condition, Expr if_positive, Expr otherwise) {
  if (if_positive == otherwise || provably_less(0, condition)) return if_positive;
  if (provably_at_most(condition, 0)) return otherwise;
  if (if_positive == condition && otherwise == 0) return max(condition, 0);
  return make_atom(Kind::select, {condition, if_positive, otherwise});
}

}  // namespace supple::sym

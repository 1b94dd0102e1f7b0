// The atoms that pick one of their operands: min, max, broadcast and select.
#include <algorithm>
#include <iterator>
#include <ranges>

#include "sym/interval.h"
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
  if (atom.kind() != kind || !shift.is_constant()) return {side};
  std::vector<Expr> parts = atom.node().operands;
  for (Expr& part : parts) part = part + shift;
  return parts;
}

/// Flattens nested atoms of one kind, and keeps only the operands that no other one beats.
Expr choose(Kind kind, Expr a, Expr b) {
  constexpr size_t max_proved = 8;
  std::vector<Expr> candidates;
  for (const Expr side : {a, b}) {
    const std::vector<Expr> parts = alternatives(kind, side);
    candidates.insert(candidates.end(), parts.begin(), parts.end());
  }
  // A proof for each pair of many would take too long, so there only ranges decide.
  const auto at_most = candidates.size() > max_proved ? is_at_most_by_range : provably_at_most;
  const auto beats = [&](Expr x, Expr y) {
    return kind == Kind::min ? at_most(x, y) : at_most(y, x);
  };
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

Expr min(Expr a, Expr b) { return choose(Kind::min, a, b); }

Expr max(Expr a, Expr b) { return choose(Kind::max, a, b); }

Expr broadcast(Expr a, Expr b) { return broadcast_all({a, b}); }

Expr broadcast_all(const std::vector<Expr>& sizes) {
  std::vector<Expr> parts;
  for (const Expr size : sizes) {
    const bool is_nested = size.kind() == Kind::broadcast;
    if (is_nested) std::ranges::copy(size.node().operands, std::back_inserter(parts));
    if (!is_nested && size != 1) parts.push_back(size);
  }
  const auto second = std::ranges::is_sorted_until(parts, std::less<>());
  std::sort(second, parts.end());
  std::inplace_merge(parts.begin(), second, parts.end());
  parts.erase(std::unique(parts.begin(), parts.end()), parts.end());
  // A size that cannot be 1 is the result. Constants are last, so they win.
  for (const Expr part : parts | std::views::reverse) {
    if (!part.range().contains(1)) return part;
  }
  if (parts.size() < 2) return parts.empty() ? 1 : parts[0];
  return make_atom(Kind::broadcast, std::move(parts));
}

Expr select(Expr condition, Expr if_positive, Expr otherwise) {
  if (if_positive == otherwise || provably_less(0, condition)) return if_positive;
  if (provably_at_most(condition, 0)) return otherwise;
  if (if_positive == condition && otherwise == 0) return max(condition, 0);
  return make_atom(Kind::select, {condition, if_positive, otherwise});
}

}  // namespace supple::sym

#include "plan/memory_plan.h"

#include <algorithm>
#include <numeric>

#include "sym/prove.h"

namespace supple {
namespace {

/// Calls `visit` with each lifetime's position and those of the earlier ones still alive then.
template <class Visit>
void sweep(std::span<const Lifetime> lifetimes, Visit visit) {
  std::vector<size_t> alive;
  for (size_t position = 0; position < lifetimes.size(); ++position) {
    std::erase_if(alive, [&](size_t other) {
      return lifetimes[other].last_step < lifetimes[position].first_step;
    });
    visit(position, alive);
    alive.push_back(position);
  }
}

int64_t typical_bytes(sym::Expr bytes) {
  constexpr int64_t huge = int64_t{1} << 40;
  try {
    const sym::Expr value =
        sym::substitute(bytes, [](sym::Expr symbol) { return sym::Expr(typical_size(symbol)); });
    return std::clamp<int64_t>(value.constant(), 1, huge);
  } catch (const Error& error) {
    rethrow_if_internal(error);
    return huge;  // Typical sizes need not be valid ones, and this is only a guess.
  }
}

std::vector<size_t> order_by(const std::vector<int64_t>& keys, auto compare) {
  std::vector<size_t> order(keys.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, compare, [&](size_t position) { return keys[position]; });
  return order;
}

}  // namespace

int64_t typical_size(sym::Expr symbol) {
  return std::max(std::min<int64_t>(32, symbol.range().high), symbol.range().low);
}

std::vector<Placement> plan_arena(std::span<const Lifetime> lifetimes) {
  std::vector<std::vector<size_t>> rivals(lifetimes.size());
  std::vector<int64_t> sizes;
  sweep(lifetimes, [&](size_t position, const std::vector<size_t>& alive) {
    rivals[position] = alive;
    for (const size_t other : alive) rivals[other].push_back(position);
    sizes.push_back(typical_bytes(lifetimes[position].bytes));
  });

  // Largest first, each into the lowest gap that its rivals leave.
  std::vector<int64_t> offsets(lifetimes.size(), -1);
  for (const size_t position : order_by(sizes, std::greater<>())) {
    std::ranges::sort(rivals[position], {}, [&](size_t rival) { return offsets[rival]; });
    int64_t offset = 0;
    for (const size_t rival : rivals[position]) {
      if (offsets[rival] >= 0 && offsets[rival] < offset + sizes[position]) {
        offset = std::max(offset, offsets[rival] + sizes[rival]);
      }
    }
    offsets[position] = offset;
  }

  std::vector<Placement> placements;
  std::vector<std::uint32_t> placed_at(lifetimes.size());
  for (const size_t position : order_by(offsets, std::less<>())) {
    placed_at[position] = static_cast<std::uint32_t>(placements.size());
    Placement& placement = placements.emplace_back(Placement{lifetimes[position].buffer});
    for (const size_t rival : rivals[position]) {
      if (offsets[rival] < offsets[position]) placement.above.push_back(placed_at[rival]);
    }
  }
  return placements;
}

std::vector<sym::Expr> live_byte_peaks(std::span<const Lifetime> lifetimes) {
  std::vector<sym::Expr> peaks;
  sweep(lifetimes, [&](size_t position, const std::vector<size_t>& alive) {
    sym::Expr total = lifetimes[position].bytes;
    for (const size_t other : alive) total = total + lifetimes[other].bytes;
    if (std::ranges::any_of(peaks,
                            [&](sym::Expr peak) { return sym::provably_at_most(total, peak); }))
      return;
    std::erase_if(peaks, [&](sym::Expr peak) { return sym::provably_at_most(peak, total); });
    peaks.push_back(total);
  });
  return peaks;
}

}  // namespace supple

// One round of a stable merge sort of positions by their keys, with a thread for each position.
// `from` holds sorted runs of `run` positions, and is not read if that is 1. `to` takes the first
// `count` positions of each line.

inline bool is_below(Element a, Element b) { return a < b || (op::is_nan(b) && !op::is_nan(a)); }

SUPPLE_KERNEL(i64* to, const i64* from, const Element* keys, supple::cuda::Lines lines, i64 run,
              i64 count, i64 descending) {
  i64 outer = thread_number();
  if (outer >= lines.outer * lines.length * lines.inner) return;
  const i64 inner = size::peel<i64>(outer, lines.inner);
  const i64 place = size::peel<i64>(outer, lines.length);
  const auto offset = [&](i64 i) { return (outer * lines.length + i) * lines.inner + inner; };
  const auto position_at = [&](i64 i) { return run == 1 ? i : from[offset(i)]; };
  const i64 position = position_at(place);
  const Element key = keys[offset(position)];

  // Its new place is after those that come before it in its own run, and in the other of the pair.
  const i64 own = place & -run;
  const i64 other = own ^ run;
  i64 low = other;
  for (i64 high = size::min<i64>(other + run, lines.length); low < high;) {
    const i64 middle = (low + high) / 2;
    const Element rival = keys[offset(position_at(middle))];
    const bool is_smaller = is_below(rival, key);
    const bool is_before =
        is_smaller || is_below(key, rival) ? is_smaller != (descending != 0) : other < own;
    if (is_before) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  const i64 target = (own & other) + (place - own) + (low - other);
  if (target < count) to[(outer * count + target) * lines.inner + inner] = position;
}

// A thread for each element of the result, which folds in its updates in their own order, so that
// no atomics are needed and every run gives the same bits. `order` sorts the positions.

SUPPLE_KERNEL(Element* result, const Element* source, const Element* updates, const i64* positions,
              const i64* order, supple::cuda::Lines lines, i64 count) {
  const i64 element = thread_number();
  if (element >= lines.outer * lines.length * lines.inner) return;
  i64 outer = element;
  const i64 inner = size::peel<i64>(outer, lines.inner);
  const i64 position = size::peel<i64>(outer, lines.length);
  i64 low = 0;
  for (i64 high = count; low < high;) {
    const i64 middle = (low + high) / 2;
    if (positions[order[middle]] < position) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  Element value = source[element];
  for (; low < count && positions[order[low]] == position; ++low)
    value = combine(value, updates[(outer * count + order[low]) * lines.inner + inner]);
  result[element] = value;
}

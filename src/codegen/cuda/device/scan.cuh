// Running totals of `Element`s under `combine`. A team along y shares a line: each thread folds a
// stretch of it, and then goes over that again, starting from the total of the stretches before.

inline f64 widest(f32 x) { return x; }
template <class T>
T widest(T x) {
  return x;
}

SUPPLE_KERNEL(Element* result, const Element* source, supple::cuda::Lines lines, i64 identity) {
  using Total = decltype(widest(Element()));
  __shared__ Total totals[supple::Grid::max_block];
  i64 line = thread_number();
  const bool is_live = line < lines.outer * lines.inner;
  const i64 inner = size::peel<i64>(line, lines.inner);
  const i64 first = line * lines.length * lines.inner + inner;
  const i64 stretch = (lines.length + blockDim.y - 1) / blockDim.y;
  const i64 begin = threadIdx.y * stretch;
  const i64 end = is_live ? size::min<i64>(begin + stretch, lines.length) : 0;

  Total total = identity;
  if (threadIdx.y + 1 < blockDim.y) {
    for (i64 i = begin; i < end; ++i)
      total = combine(total, widest(source[first + i * lines.inner]));
  }
  totals[threadIdx.y * blockDim.x + threadIdx.x] = total;
  __syncthreads();
  total = identity;
  for (u32 y = 0; y < threadIdx.y; ++y)
    total = combine(total, totals[y * blockDim.x + threadIdx.x]);
  for (i64 i = begin; i < end; ++i) {
    total = combine(total, widest(source[first + i * lines.inner]));
    result[first + i * lines.inner] = Element(total);
  }
}

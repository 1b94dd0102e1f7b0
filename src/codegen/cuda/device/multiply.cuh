// Matrix products with cuBLASLt's epilogues, for the calls that it declines. A block takes a square
// tile of the result, and a thread a few rows of one column.

using supple::cuda::ProductShape;

inline f64 summed_as(f64 x) { return x; }
template <class T>
f32 summed_as(T x) {
  return cast<f32>(x);
}

SUPPLE_KERNEL(void* result, const Element* lhs, const Element* rhs, const void* bias,
              ProductShape shape) {
  using Sum = decltype(summed_as(Element()));
  constexpr int side = supple::Grid::tile_side;
  constexpr int rows_at_once = supple::Grid::tile_rows_at_once;
  constexpr int own_rows = side / rows_at_once;
  __shared__ Sum left[side][side];
  __shared__ Sum right[side][side];
  const int x = threadIdx.x;
  i64 batch = blockIdx.x;
  const i64 column = size::peel<i64>(batch, (shape.columns + side - 1) / side) * side + x;
  const i64 top = size::peel<i64>(batch, (shape.rows + side - 1) / side) * side;
  const auto offset = [&](const ProductShape::Strides& strides, i64 i, i64 j) {
    return batch * strides.batch + i * strides.row + j * strides.column;
  };

  Sum sums[own_rows] = {};
  for (i64 first = 0; first < shape.depth; first += side) {
    EACH(own_rows) {
      const int y = e * rows_at_once + threadIdx.y;
      const bool has_left = top + y < shape.rows && first + x < shape.depth;
      const bool has_right = first + y < shape.depth && column < shape.columns;
      left[y][x] = has_left ? summed_as(lhs[offset(shape.lhs, top + y, first + x)]) : 0;
      right[y][x] = has_right ? summed_as(rhs[offset(shape.rhs, first + y, column)]) : 0;
    }
    __syncthreads();
    EACH(own_rows) {
      Sum part = 0;
      for (int i = 0; i < side; ++i) part += left[e * rows_at_once + threadIdx.y][i] * right[i][x];
      sums[e] += part;
    }
    __syncthreads();
  }

  EACH(own_rows) {
    const i64 row = top + e * rows_at_once + threadIdx.y;
    if (row >= shape.rows || column >= shape.columns) continue;
    Sum y = sums[e];
    if (bias != nullptr) {
      y += shape.is_wide != 0 ? static_cast<const Sum*>(bias)[column]
                              : summed_as(static_cast<const Element*>(bias)[column]);
    }
    if (shape.gelu != 0)
      y = y / 2 * (1 + op::tanh(Sum(0.7978845608028654) * (y + Sum(0.044715) * y * y * y)));
    if (shape.is_wide != 0) {
      static_cast<Sum*>(result)[offset(shape.result, row, column)] = y;
    } else {
      static_cast<Element*>(result)[offset(shape.result, row, column)] = cast<Element>(y);
    }
  }
}

#include "loops/vectors.h"

#include "sym/context.h"

namespace supple {

int vectors_side_by_side(const Kernel& kernel, Isa isa) {
  // With more statements than this, two vectors of each would not fit in the registers.
  constexpr int64_t max_statements = 16;
  constexpr int64_t min_columns = 16;
  if (isa != Isa::avx2 || kernel.columns.range().high < min_columns) return 1;
  bool walks_down = false;
  bool is_plain = true;
  int64_t count = 0;
  for_each_statement(kernel.body, [&](const Statement& s) {
    ++count;
    walks_down = walks_down || (s.kind == Statement::Kind::loop && !s.vectorized);
    const bool is_scattered = s.is_access() && s.lane_stride != Expr(0) && s.lane_stride != Expr(1);
    is_plain = is_plain && !is_scattered && !s.guard;
  });
  return walks_down && is_plain && count <= max_statements ? 2 : 1;
}

}  // namespace supple

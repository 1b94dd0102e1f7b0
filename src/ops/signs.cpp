#include "ops/signs.h"

#include <algorithm>

#include "ir/constant.h"

namespace supple::ops {
namespace {

bool is_never_negative(Value value, int depth) {
  if (value.dtype() == DType::boolean || value.dtype() == DType::u8) return true;
  if (depth == 0 || is_float(value.dtype())) return false;
  if (const Tensor* tensor = constant_of(value)) {
    return std::ranges::all_of(std::views::iota(int64_t{0}, tensor->element_count()),
                               [&](int64_t i) { return as_real(element_at(*tensor, i)) >= 0; });
  }
  const Values& operands = value.node().operands;
  const auto holds = [&](Value operand) { return is_never_negative(operand, depth - 1); };
  if (has_trait(value.op(), trait::view)) return holds(operands[0]);
  switch (value.op()) {
    case Op::iota:
    case Op::argsort:
    case Op::argmin:
    case Op::argmax: return true;
    case Op::size: return value.attributes().size.range().low >= 0;
    case Op::cast:
      return size_of(value.dtype()) > size_of(operands[0].dtype()) && holds(operands[0]);
    case Op::gather:
    case Op::fmod:
    case Op::cumsum:
    case Op::reduce_sum: return holds(operands[0]);
    case Op::max: return std::ranges::any_of(operands, holds);
    case Op::where: return holds(operands[1]) && holds(operands[2]);
    case Op::add:
    case Op::mul:
    case Op::min:
    case Op::div_trunc:
    case Op::cat:
    case Op::pad: return std::ranges::all_of(operands, holds);
    default: return false;
  }
}

}  // namespace

bool is_never_negative(Value integers) { return is_never_negative(integers, 8); }

}  // namespace supple::ops

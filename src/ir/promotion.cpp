#include "ir/promotion.h"

#include <algorithm>
#include <array>

namespace supple {
namespace {

int kind_of(DType dtype) {
  if (is_float(dtype)) return 2;
  return is_integer(dtype) ? 1 : 0;
}

bool all_scalars(std::span<const Value> operands) {
  return std::ranges::all_of(operands, [](Value operand) { return operand.type().is_scalar(); });
}

}  // namespace

DType promote(DType a, DType b) {
  const auto rank = [](DType dtype) { return std::pair(kind_of(dtype), size_of(dtype)); };
  if (a == b || rank(a) != rank(b)) return rank(a) < rank(b) ? b : a;
  // Neither holds the other: they are u8 and i8, or f16 and bf16.
  return is_float(a) ? DType::f32 : DType::i16;
}

DType common_dtype(std::span<const Value> operands) {
  enum Priority : std::uint8_t { ranked, rank_zero, scalar };
  std::array<std::optional<DType>, 3> by_priority;
  const bool has_tensor = !all_scalars(operands);
  for (const Value operand : operands) {
    const bool is_scalar = operand.type().is_scalar();
    const Priority of_tensor = operand.rank() > 0 ? ranked : rank_zero;
    const bool is_default_float = is_scalar && has_tensor && is_float(operand.dtype());
    const DType dtype = is_default_float ? DType::f32 : operand.dtype();
    std::optional<DType>& slot = by_priority[is_scalar ? scalar : of_tensor];
    slot = promote(slot.value_or(dtype), dtype);
  }
  DType result = DType::boolean;
  for (const std::optional<DType> dtype : by_priority) {
    if (dtype && kind_of(*dtype) > kind_of(result)) result = *dtype;
  }
  return result;
}

DType operand_dtype(const Node& node, size_t position) {
  const std::span<const Value> operands = node.operands;
  if (has_trait(node.op, trait::converts)) return node.types[0].dtype;
  if (node.op == Op::where) {
    return position == 0 ? DType::boolean : common_dtype(operands.subspan(1));
  }
  const DType common = common_dtype(operands);
  if (info(node.op).type_rule != TypeRule::to_float || is_float(common)) return common;
  return all_scalars(operands) ? DType::f64 : DType::f32;
}

}  // namespace supple

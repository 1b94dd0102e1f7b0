// PyTorch's type promotion.
#pragma once

#include <span>

#include "ir/graph.h"

namespace supple {

/// The smallest dtype that stands for both, as `torch.promote_types` has it.
DType promote(DType a, DType b);

/// The dtype that these operands meet in, as `torch.result_type` has it: a rank-0 tensor, and
/// below that a scalar, counts only when it is of a higher kind (bool, integer, float).
DType common_dtype(std::span<const Value> operands);

/// The dtype that an elementwise node's operand is converted to before the op applies.
DType operand_dtype(const Node& node, size_t position);

/// The dtype in which arithmetic on `dtype` is done: f32 for the 16-bit floats.
constexpr DType computed_in(DType dtype) { return is_half(dtype) ? DType::f32 : dtype; }

}  // namespace supple

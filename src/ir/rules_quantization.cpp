// Inference for the ops that turn floats into integer codes and back.
#include <cmath>

#include "ir/rules.h"

namespace supple::rules {
namespace {

/// Settles `axis` and `step`, and checks the scale and the zero point against the first operand.
void settle_blocks(Node& node) {
  Attributes& at = node.attributes;
  const Value x = node.operands[0];
  const Value scale = node.operands[1];
  if (scale && !is_float(scale.dtype())) fail("the scale must be a float, not {}", scale.type());
  if (at.step < 1) fail("a block cannot hold {} codes", at.step);
  Shape blocks = x.shape();
  at.axis = at.step > 1 ? settle_axis(node) : 0;
  if (at.step > 1) blocks[at.axis] = sym::ceil_div(blocks[at.axis], at.step);
  for (const Value parameter : std::span(node.operands).subspan(1)) {
    if (!parameter || parameter.rank() == 0) continue;
    const auto reason = [&] {
      return strformat(
          "the {} {} does not fit {}{}", parameter == scale ? "scale" : "zero point",
          parameter.type(), x.type(),
          at.step > 1 ? strformat(" in blocks of {} on axis {}", at.step, at.axis) : "");
    };
    if (parameter.rank() != x.rank()) fail("{}", reason());
    for (int64_t axis = 0; axis < x.rank(); ++axis)
      node.graph->require({sym::Relation::expands, parameter.shape()[axis], blocks[axis]}, reason);
  }
}

bool is_code_of(double number, DType dtype) {
  const double count = std::ldexp(1, static_cast<int>(8 * size_of(dtype)));
  const double lowest = dtype == DType::u8 ? 0 : -count / 2;
  return number == std::trunc(number) && number >= lowest && number < lowest + count;
}

}  // namespace

Types dequantize(Node& node) {
  const Value codes = node.operands[0];
  const Value scale = node.operands[1];
  const Value zero = node.operands[2];
  if (!is_integer(codes.dtype())) fail("the codes must be integers, not {}", codes.type());
  if (zero && zero.dtype() != codes.dtype())
    fail("the zero point {} must have the dtype of the codes {}", zero.type(), codes.type());
  settle_blocks(node);
  return {{scale ? scale.dtype() : DType::i32, codes.shape()}};
}

Types quantize(Node& node) {
  const Attributes& at = node.attributes;
  const Value x = node.operands[0];
  const DType dtype = node.operands[2].dtype();
  if (!is_float(x.dtype())) fail("needs floating-point numbers, not {}", x.type());
  if (!is_integer(dtype))
    fail("the zero point must be an integer, not {}", node.operands[2].type());
  if (!is_code_of(at.low, dtype) || !is_code_of(at.high, dtype) || at.low > at.high)
    fail("codes of {} cannot run from {} to {}", dtype, at.low, at.high);
  settle_blocks(node);
  return {{dtype, x.shape()}};
}

Types nibbles(Node& node) {
  const Attributes& at = node.attributes;
  const Value bytes = node.operands[0];
  if (bytes.dtype() != DType::u8 || bytes.rank() == 0)
    fail("needs rows of u8, not {}", bytes.type());
  if (at.dtype != DType::u8 && at.dtype != DType::i8) fail("gives u8 or i8, not {}", at.dtype);
  constexpr std::string_view misfit = "the rows of {} do not hold {} codes";
  require(node, 0, sym::Relation::at_most, at.size, misfit, bytes.type(), at.size);
  require(node, bytes.shape().back(), sym::Relation::equal, sym::ceil_div(at.size, 2), misfit,
          bytes.type(), at.size);
  Shape shape = bytes.shape();
  shape.back() = at.size;
  return {{at.dtype, std::move(shape)}};
}

Types reinterpret(Node& node) {
  const Value x = node.operands[0];
  const DType dtype = node.attributes.dtype;
  if (dtype == DType::boolean || size_of(dtype) != size_of(x.dtype()))
    fail("cannot read the bits of {} as {}", x.type(), dtype);
  return {{dtype, x.shape()}};
}

}  // namespace supple::rules

// Inference for tree ensembles, and for the coupling of pairs of classes.
#include "ir/rules.h"

namespace supple::rules {
namespace {

int64_t positive_size(const Node& node) {
  const Expr size = node.attributes.size;
  if (!size.is_constant() || size.constant() < 1 || size.constant() > INT32_MAX)
    fail("its size must be a positive constant of 32 bits, not {}", size);
  return size.constant();
}

/// Throws unless the operand has the dtype, and rows of this shape.
void expect_table(const Node& node, size_t position, DType dtype, const Shape& row) {
  const Value table = node.operands[position];
  if (table.dtype() != dtype || table.rank() == 0 ||
      Shape(table.shape().begin() + 1, table.shape().end()) != row) {
    fail("its {} must be rows of {}, not {}", info(node.op).operands[position].name,
         Type{dtype, row}, table.type());
  }
}

}  // namespace

Types trees(Node& node) {
  const Value x = node.operands[0];
  if ((x.dtype() != DType::f32 && x.dtype() != DType::f64) || x.rank() != 2 ||
      !x.shape()[1].is_constant() || x.shape()[1] == 0)
    fail("needs a matrix of f32 or f64 with a fixed number of features, not {}", x.type());
  expect_table(node, 1, x.dtype() == DType::f32 ? DType::i32 : DType::i64, {4});
  expect_table(node, 2, DType::i32, {2});
  expect_table(node, 3, DType::i32, {});
  expect_table(node, 4, x.dtype(), {});
  if (node.operands[5]) expect_table(node, 5, DType::i32, {});
  if (node.operands[3].shape() != node.operands[4].shape())
    fail("{} are not the targets of {}", node.operands[3].type(), node.operands[4].type());
  return {{x.dtype(), {x.shape()[0], positive_size(node)}}};
}

Types couple_pairs(Node& node) {
  const Value x = node.operands[0];
  const int64_t classes = positive_size(node);
  expect_table(node, 0, DType::f32, {classes * (classes - 1) / 2});
  return {{DType::f32, {x.shape()[0], classes}}};
}

}  // namespace supple::rules

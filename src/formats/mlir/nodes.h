// Writing one node, whose operands are in the text already.
#pragma once

#include "formats/mlir/tensors.h"
#include "ir/graph.h"

namespace supple::mlir {

struct Call {
  Writer& out;
  const Node& node;
  std::vector<Ssa> x;  ///< An absent operand has no name.

  [[nodiscard]] const Type& type() const { return node.types[0]; }
  /// A variable for each of the result's axes.
  [[nodiscard]] Index index() const;
};

// maps.cpp: each element of the result comes from one element of each operand.
Ssa emit_elementwise(const Call& call);
Ssa emit_view(const Call& call);
Ssa emit_generator(const Call& call);
Ssa emit_join(const Call& call);
Ssa emit_gather(const Call& call);
/// Asserts that each index is in range for an axis of this size.
void require_in_range(const Call& call, const Ssa& indices, Expr size);
/// One such index as an `index`, counted from the front.
Name place_from(const Call& call, const Name& index, DType dtype, Expr size);

// folds.cpp: each comes from many.
Ssa emit_reduction(const Call& call);
Ssa emit_matmul(const Call& call);
Ssa emit_conv(const Call& call);
Ssa emit_argsort(const Call& call);
Ssa emit_scan(const Call& call);
Ssa emit_scatter(const Call& call);

}  // namespace supple::mlir

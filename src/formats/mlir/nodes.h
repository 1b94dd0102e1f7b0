// Writing one node, whose operands are in the text already.
#pragma once

#include "formats/mlir/tensors.h"
#include "ir/graph.h"

namespace supple::mlir {

struct MlirCall {
  Writer& out;
  const Node& node;
  std::vector<Ssa> x;  ///< An absent operand has no name.

  [[nodiscard]] const Type& type() const { return node.types[0]; }
  /// A variable for each of the result's axes.
  [[nodiscard]] Index index() const;
};

// maps.cpp: each element of the result comes from one element of each operand.
Ssa emit_elementwise(const MlirCall& call);
Ssa emit_view(const MlirCall& call);
Ssa emit_generator(const MlirCall& call);
Ssa emit_join(const MlirCall& call);
Ssa emit_gather(const MlirCall& call);
/// Asserts that each index is in range for an axis of this size.
void require_in_range(const MlirCall& call, const Ssa& indices, Expr size);
/// One such index as an `index`, counted from the front.
Name place_from(const MlirCall& call, const Name& index, DType dtype, Expr size);

// folds.cpp: each comes from many.
Ssa emit_reduction(const MlirCall& call);
Ssa emit_matmul(const MlirCall& call);
Ssa emit_conv(const MlirCall& call);
Ssa emit_argsort(const MlirCall& call);
Ssa emit_scan(const MlirCall& call);
Ssa emit_scatter(const MlirCall& call);

}  // namespace supple::mlir

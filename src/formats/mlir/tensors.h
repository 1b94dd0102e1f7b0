// Making tensors: fills, loop nests, slices and reshapes.
#pragma once

#include "formats/mlir/writer.h"
#include "ir/index_map.h"

namespace supple::mlir {

Ssa empty(Writer& out, const Type& type);
Ssa filled(Writer& out, const Type& type, const Name& element);
/// The tensor under a type that has other sizes static.
Ssa retyped(Writer& out, const Ssa& x, const Type& type);

/// The element at `index`, which may hold the variables of the loops around it.
Name extract(Writer& out, const Ssa& x, const Index& index);
Ssa slice(Writer& out, const Ssa& x, int64_t axis, Expr start, Expr size, int64_t step = 1);
Ssa insert(Writer& out, const Ssa& piece, const Ssa& whole, int64_t axis, Expr start);

/// At most one `collapse_shape` and one `expand_shape`, of the smallest groups that can be proved.
Ssa reshape(Writer& out, const Ssa& x, const Shape& shape);

/// An operand of a loop nest, with an affine expression such as "d0" for each axis.
struct Mapped {
  Ssa value;
  Names map;
};

/// "d0", "d1" and so on.
Names loops(int64_t count);

/// Takes an element of each input and then the result's so far, and gives the result's next.
using Body = FunctionRef<Name(const Names&)>;

/// A `linalg.generic` of `count` loops. Those that `result.map` leaves out are reductions.
Ssa generic(Writer& out, int64_t count, const std::vector<Mapped>& inputs, const Mapped& result,
            Body body);

/// A tensor whose elements each come from one element of each input. An input's index holds the
/// variables of the result's axes, by their numbers.
Ssa tabulate(Writer& out, const Type& type, const std::vector<std::pair<Ssa, Index>>& inputs,
             Body body);

/// Asserts that `test` gives true for every element.
void require_all(Writer& out, const Ssa& x, Body test, std::string_view message);

}  // namespace supple::mlir

// ONNX's element types that only hold quantised numbers, for which Supple has no dtype.
//
// A value of such a type is held in a dtype that Supple has, and its `Datum` names the type.
// Integers of 2 and 4 bits are u8 or i8, uint16 is i16 less 32768, and the floats are decoded to
// f32. A weight keeps its bytes, and the graph decodes them.
#pragma once

#include "formats/onnx/scope.h"
#include "ops/quantize.h"

namespace supple::onnx {

struct NarrowType {
  int64_t data_type = 0;
  int64_t bits = 0;
  DType held_in = DType::f32;
  int64_t offset = 0;                    ///< Added to what is held, it gives the number.
  double (*decode)(int code) = nullptr;  ///< Of a float.

  /// Of an integer, as it is held.
  [[nodiscard]] ops::CodeRange range() const;
};

/// It comes only from a cast, and is held in i64. Arithmetic on it must then be `wrapped`.
inline constexpr NarrowType uint32_type{12, 32, DType::i64};

/// The result of an op on a narrow type, brought back into its range.
Value wrapped(Value result, const NarrowType& type);

/// Null for any other type.
const NarrowType* find_narrow_type(int64_t data_type);

/// ONNX's name for the type of the elements.
std::string_view type_name(const Datum& datum);

/// A tensor of the file, of any type that can be held.
Datum load_datum(Graph& graph, const TensorProto& proto, const Session& session);

/// The first `size` codes of 2, 4 or 8 bits in each row of `bytes`, lowest bits first, as u8 or i8.
Value unpack_codes(Value bytes, int64_t bits, Expr size, DType dtype);

/// The narrow type that a node passes from its inputs to its results, or null. Throws if it has an
/// input of such a type that it can neither read nor pass on.
const NarrowType* passed_type(const NodeProto& node, std::span<const Datum> inputs);

}  // namespace supple::onnx

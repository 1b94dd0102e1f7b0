#include "formats/onnx/narrow_types.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "formats/onnx/string_codes.h"
#include "ops/indexing.h"
#include "ops/math.h"

namespace supple::onnx {
namespace {

using namespace ops;

/// A float with a sign bit and subnormal numbers, and no special values.
double finite_float(int code, int exponent_bits, int mantissa_bits, int bias) {
  const int unit = 1 << mantissa_bits;
  const int exponent = (code >> mantissa_bits) & ((1 << exponent_bits) - 1);
  const double magnitude = std::ldexp(code % unit + (exponent > 0 ? unit : 0),
                                      std::max(exponent, 1) - bias - mantissa_bits);
  return code >> (exponent_bits + mantissa_bits) != 0 ? -magnitude : magnitude;
}

double e4m3fn(int code) { return code % 128 == 127 ? NAN : finite_float(code, 4, 3, 7); }
double e4m3fnuz(int code) { return code == 128 ? NAN : finite_float(code, 4, 3, 8); }
double e5m2fnuz(int code) { return code == 128 ? NAN : finite_float(code, 5, 2, 16); }
double e2m1(int code) { return finite_float(code, 2, 1, 1); }
double e8m0(int code) { return code == 255 ? NAN : std::ldexp(1, code - 127); }

double e5m2(int code) {
  constexpr int infinity = 124;
  if (code % 128 > infinity) return NAN;
  return finite_float(code, 5, 2, 15) * (code % 128 == infinity ? HUGE_VAL : 1);
}

/// With their numbers in `TensorProto.DataType`.
constexpr std::array<NarrowType, 11> narrow_types = {{
    {4, 16, DType::i16, 32768},
    {17, 8, DType::f32, 0, e4m3fn},
    {18, 8, DType::f32, 0, e4m3fnuz},
    {19, 8, DType::f32, 0, e5m2},
    {20, 8, DType::f32, 0, e5m2fnuz},
    {21, 4, DType::u8},
    {22, 4, DType::i8},
    {23, 4, DType::f32, 0, e2m1},
    {24, 8, DType::f32, 0, e8m0},
    {25, 2, DType::u8},
    {26, 2, DType::i8},
}};

constexpr std::string_view reading_ops =
    "Cast DequantizeLinear GatherBlockQuantized QuantizeLinear Shape Size";
constexpr std::string_view string_reading_ops =
    "Cast CategoryMapper LabelEncoder OneHotEncoder Shape Size TfIdfVectorizer";
constexpr std::string_view unsigned_ops = "Add BitwiseAnd BitwiseOr BitwiseXor Div Mod Mul Sub";
constexpr std::string_view moving_ops =
    "ArrayFeatureExtractor Concat DepthToSpace Expand Flatten Gather GatherElements GatherND "
    "Identity Reshape Slice "
    "SpaceToDepth Split Squeeze Tile Transpose Unsqueeze";

/// The file's elements, read as those of another type and shape.
Tensor load_as(TensorProto proto, DType dtype, std::vector<int64_t> dims, TensorLoader& tensors) {
  proto.data_type = dtype_to_onnx(dtype);
  proto.dims = std::move(dims);
  return tensors.load(proto);
}

Value load_uint16(Graph& graph, const TensorProto& proto, TensorLoader& tensors) {
  Tensor held = load_as(proto, DType::i16, proto.dims, tensors).clone();
  for (uint16_t& bits : std::span(held.data<uint16_t>(), held.element_count())) bits ^= 0x8000;
  return constant(graph, std::move(held));
}

/// Codes run on from one row to the next, so a row's bytes are its own only if it fills them.
Value load_codes(Graph& graph, const TensorProto& proto, int64_t bits, DType dtype,
                 TensorLoader& tensors) {
  const int64_t count = Tensor::borrow(dtype, Dims(proto.dims), nullptr).element_count();
  const int64_t per_byte = 8 / bits;
  const bool has_whole_rows = !proto.dims.empty() && proto.dims.back() % per_byte == 0;
  std::vector<int64_t> dims = has_whole_rows ? proto.dims : std::vector{count};
  const int64_t size = dims.back();
  dims.back() = size / per_byte + (size % per_byte != 0 ? 1 : 0);
  const Value bytes = constant(graph, load_as(proto, DType::u8, std::move(dims), tensors));
  return reshape(unpack_codes(bytes, bits, size, dtype), shape_of(Dims(proto.dims)));
}

Value decode_floats(Value codes, const NarrowType& type) {
  const int count = 1 << type.bits;
  Tensor table = Tensor::empty(DType::f32, {count});
  for (int code = 0; code < count; ++code)
    table.data<float>()[code] = static_cast<float>(type.decode(code));
  return take(constant(codes.graph(), std::move(table)), 0, dequantize(codes, {}, {}));
}

}  // namespace

CodeRange NarrowType::range() const {
  const double count = std::ldexp(1, static_cast<int>(bits));
  return held_in == DType::u8 ? CodeRange{0, count - 1} : CodeRange{-count / 2, count / 2 - 1};
}

const NarrowType* find_narrow_type(int64_t data_type) {
  const auto* found = std::ranges::find(narrow_types, data_type, &NarrowType::data_type);
  return found == narrow_types.end() ? nullptr : found;
}

Value wrapped(Value result, const NarrowType& type) {
  return &type == &uint32_type ? bit_and(result, int64_t{UINT32_MAX}) : result;
}

std::string_view type_name(const Datum& datum) {
  if (datum.narrow == &map_type) return "map";
  return type_name(datum.narrow != nullptr ? datum.narrow->data_type
                                           : dtype_to_onnx(datum.value.dtype()));
}

Datum load_datum(Graph& graph, const TensorProto& proto, const Session& session) {
  if (proto.data_type == string_data_type)
    return {constant(graph, load_strings(proto, *session.model.labels)), &string_type};
  TensorLoader& tensors = session.tensors;
  const NarrowType* type = find_narrow_type(proto.data_type);
  if (type == nullptr) return constant(graph, tensors.load(proto));
  if (type->bits == 16) return {load_uint16(graph, proto, tensors), type};
  if (type->decode == nullptr)
    return {load_codes(graph, proto, type->bits, type->held_in, tensors), type};
  return {decode_floats(load_codes(graph, proto, type->bits, DType::u8, tensors), *type), type};
}

Value unpack_codes(Value bytes, int64_t bits, Expr size, DType dtype) {
  if (bits == 8) return bytes;
  if (bits == 4) return nibbles(bytes, size, dtype);
  Shape shape = bytes.shape();
  const Value pairs = nibbles(bytes, shape.back() * 2, DType::u8);
  const Value both = broadcast(unsqueeze(pairs, -1), joined({pairs.shape(), Shape{2}}));
  const Value shifts = cast(positions(both, pairs.rank()), DType::u8) * 2;
  Value codes = cast(bit_and(shr(both, shifts), 3), dtype);
  if (dtype == DType::i8) codes = bit_xor(codes, 2) - 2;
  shape.back() = shape.back() * 4;
  return slice(reshape(codes, std::move(shape)), -1, 0, size);
}

const NarrowType* passed_type(const NodeProto& node, std::span<const Datum> inputs) {
  const auto first = std::ranges::find_if(inputs, &Datum::narrow);
  const auto is_among = [&](std::string_view ops) {
    return std::ranges::count(split(ops, ' '), node.op_type) > 0;
  };
  if (first == inputs.end()) return nullptr;
  if (first->narrow == &string_type) {
    const auto are_strings = [&](size_t from) {
      return inputs.size() == from + 2 && first == inputs.begin() + static_cast<int64_t>(from) &&
             inputs.back().narrow == &string_type;
    };
    if (is_among(string_reading_ops) || (node.op_type == "Equal" && are_strings(0))) return nullptr;
    if (node.op_type == "Where" && are_strings(1)) return &string_type;
  } else if (first->narrow == &uint32_type) {
    const bool is_first = first == inputs.begin();
    if (is_among("Cast Shape Size") || (node.op_type == "CastLike" && !inputs.back().narrow))
      return nullptr;
    if (is_first && (node.op_type == "ReduceSum" ||
                     (is_among(unsigned_ops) && inputs.back().narrow == &uint32_type)))
      return &uint32_type;
  } else if (first->narrow != &map_type && is_among(reading_ops)) {
    return nullptr;
  }
  const NarrowType* type = inputs[0].narrow;
  const NarrowType* others = node.op_type == "Concat" ? type : nullptr;
  const auto fits = [&](const Datum& input) { return input.narrow == others; };
  if (!is_among(moving_ops) || !std::ranges::all_of(inputs.subspan(1), fits))
    fail("the element type {} is not supported in this op", type_name(*first));
  return type;
}

}  // namespace supple::onnx

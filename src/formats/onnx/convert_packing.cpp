// ONNX's ops that read and write numbers as bits: BitCast, Pack, Unpack and DequantizePacked.
#include <bit>
#include <cmath>

#include "formats/onnx/classical.h"
#include "ir/infer.h"
#include "ops/indexing.h"

namespace supple::onnx {
namespace {

using namespace ops;

Value same_bits(Value x, DType dtype) {
  return x.dtype() == dtype ? x : apply(Op::reinterpret, {x}, {.dtype = dtype});
}

Value bit_cast(OnnxCall& call) {
  const DType dtype = dtype_from_onnx(call.integer("to"));
  // A bool that is neither 0 nor 1 has no meaning.
  if (dtype == DType::boolean) return truth(same_bits(call.input(0), DType::u8));
  return same_bits(call.input(0), dtype);
}

/// Codes are the digits of groups, and the groups' bits follow each other with no gaps.
struct Packing {
  explicit Packing(OnnxCall& call) {
    if (call.attribute("bits") != nullptr) {
      if (call.count("bits") > 8) fail("a code cannot have {} bits", call.count("bits"));
      radix = int64_t{1} << call.count("bits");
    } else {
      radix = call.integer("radix");
      digits = call.count("group_size");
    }
    if (radix < 2 || radix > 256) fail("the radix must be from 2 to 256, not {}", radix);
    int64_t values = 1;
    for (int64_t i = 0; i < digits; ++i) values = checked_mul(values, radix);
    bits = static_cast<int64_t>(std::bit_width(static_cast<uint64_t>(values - 1)));
  }

  int64_t radix = 0;
  int64_t digits = 1;  ///< In a group.
  int64_t bits = 0;    ///< In a group.
};

Value powers_of(Graph& graph, int64_t radix, int64_t count) {
  Axes powers = {1};
  while (std::ssize(powers) < count) powers.push_back(powers.back() * radix);
  return constant_vector(graph, powers, DType::i64);
}

Shape with_last(Value x, const Shape& last) {
  return joined({std::span(x.shape()).first(x.rank() - 1), last});
}

/// Each run of `count` digits along the last axis as one number. The lowest digit comes first, and
/// a last run that is short is filled with zeros.
Value from_digits(Value x, int64_t radix, int64_t count) {
  const Expr runs = sym::ceil_div(x.shape().back(), count);
  const Value filled = pad(x, -1, 0, runs * count - x.shape().back(), full(x, {}, int64_t{0}));
  const Value terms =
      reshape(filled, with_last(x, {runs, count})) * powers_of(x.graph(), radix, count);
  return apply(Op::reduce_sum, {terms}, {.axes = {x.rank()}});
}

/// The first `length` of all the digits of the numbers along the last axis.
Value to_digits(Value x, int64_t radix, int64_t count, Expr length) {
  const Value digits = fmod(div_trunc(unsqueeze(x, -1), powers_of(x.graph(), radix, count)), radix);
  return slice(reshape(digits, with_last(x, {x.shape().back() * count})), -1, 0, length);
}

/// Runs `work` on the input's bytes as i64, with the op's axis last.
Value along_packed_axis(OnnxCall& call, FunctionRef<Value(Value)> work) {
  const Value x = call.input(0);
  if (x.dtype() != DType::u8 || x.rank() == 0) fail("it needs rows of u8, not {}", x.type());
  const int64_t axis = call.axis(x.rank(), -1);
  return move_axis(cast(work(cast(move_axis(x, axis, -1), DType::i64)), DType::u8), -1, axis);
}

Value pack_codes(OnnxCall& call) {
  call.expect_default("output_type", dtype_to_onnx(DType::u8));
  const Packing packing(call);
  return along_packed_axis(call, [&](Value codes) {
    const Value groups = from_digits(codes, packing.radix, packing.digits);
    return from_digits(to_digits(groups, 2, packing.bits, groups.shape().back() * packing.bits), 2,
                       8);
  });
}

Value unpack_bytes(OnnxCall& call) {
  const Packing packing(call);
  const Expr count = call.size(1, Sign::nonnegative);
  const Expr bits = sym::ceil_div(count, packing.digits) * packing.bits;
  return along_packed_axis(call, [&](Value bytes) {
    bytes = expect_shape(bytes, with_last(bytes, {sym::ceil_div(bits, 8)}), "the packed bytes");
    const Value groups = from_digits(to_digits(bytes, 2, 8, bits), 2, packing.bits);
    return to_digits(groups, packing.radix, packing.digits, count);
  });
}

/// The fields of GGUF's blocks, from a row of bytes for each, as i32.
class BlockFields {
 public:
  explicit BlockFields(Value blocks) : blocks_(cast(blocks, DType::i32)) {}

  [[nodiscard]] Value bytes(int64_t start, int64_t count) const {
    return slice(blocks_, 1, start, count);
  }
  /// An f16, as a column of f32.
  [[nodiscard]] Value half(int64_t start) const {
    const Value bits = cast(bytes(start, 1) + bytes(start + 1, 1) * 256, DType::i16);
    return cast(same_bits(bits, DType::f16), DType::f32);
  }
  /// The lowest `width` bits of each of the bytes, then the next `width` of each, and so on.
  [[nodiscard]] Value planes(int64_t start, int64_t count, int64_t width) const {
    const Value shifts = cast(iota(blocks_.graph(), 8 / width) * width, DType::i32);
    const Value codes = shr(unsqueeze(bytes(start, count), 1), unsqueeze(shifts, 1));
    return reshape(bit_and(codes, (1 << width) - 1), {rows(), count * 8 / width});
  }
  [[nodiscard]] Value four_bits(int64_t start) const { return planes(start, 16, 4); }
  /// Four bytes with the fifth bit of each code in turn, and then the other four bits.
  [[nodiscard]] Value five_bits(int64_t start) const {
    const Value high = transpose(reshape(planes(start, 4, 1), {rows(), 8, 4}));
    return four_bits(start + 4) + reshape(high, {rows(), 32}) * 16;
  }
  [[nodiscard]] Expr rows() const { return blocks_.shape()[0]; }

 private:
  Value blocks_;
};

Value looked_up(const std::vector<double>& table, Value codes) {
  return take(constant_vector(codes.graph(), table, DType::f32), 0, codes);
}

Value decode_iq4_nl(const BlockFields& block) {
  return block.half(0) *
         looked_up({-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113},
                   block.four_bits(2));
}

/// The codes are doubled and the scales halved, so that each scale is a finite f32.
Value decode_mxfp4(const BlockFields& block) {
  std::vector<double> scales(256);
  for (int code = 0; code < 256; ++code) scales[code] = std::ldexp(1, code - 128);
  return looked_up(scales, block.bytes(0, 1)) *
         looked_up({0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12}, block.four_bits(1));
}

/// Each 16 codes of two bits have a byte with their scale and their offset.
Value decode_q2_k(const BlockFields& block) {
  const Value codes = cat({block.planes(16, 32, 2), block.planes(48, 32, 2)}, 1);
  const Value scales = block.half(80) * bit_and(block.bytes(0, 16), 15);
  const Value offsets = block.half(82) * shr(block.bytes(0, 16), 4);
  return unsqueeze(scales, 2) * reshape(codes, {block.rows(), 16, 16}) - unsqueeze(offsets, 2);
}

struct BlockFormat {
  std::string_view name;
  int64_t elements;
  int64_t bytes;
  Value (*decode)(const BlockFields&);
};

using Block = const BlockFields&;

constexpr std::array<BlockFormat, 8> block_formats = {{
    {"gguf:q4_0", 32, 18, [](Block b) { return b.half(0) * (b.four_bits(2) - 8); }},
    {"gguf:q4_1", 32, 20, [](Block b) { return b.half(0) * b.four_bits(4) + b.half(2); }},
    {"gguf:q5_0", 32, 22, [](Block b) { return b.half(0) * (b.five_bits(2) - 16); }},
    {"gguf:q5_1", 32, 24, [](Block b) { return b.half(0) * b.five_bits(4) + b.half(2); }},
    {"gguf:q8_0", 32, 34, [](Block b) { return b.half(0) * cast(b.bytes(2, 32), DType::i8); }},
    {"gguf:q2_k", 256, 84, decode_q2_k},
    {"gguf:iq4_nl", 32, 18, decode_iq4_nl},
    {"gguf:mxfp4", 32, 17, decode_mxfp4},
}};

Value dequantize_packed(OnnxCall& call) {
  const std::string_view name = call.text("format", "");
  const auto* format = std::ranges::find(block_formats, name, &BlockFormat::name);
  if (format == block_formats.end()) {
    fail("format={} is not supported; it may be {}", quote(name),
         join(block_formats, ", ", [](const BlockFormat& known) { return known.name; }));
  }
  const Axes sizes = call.integers("shape").value_or(Axes());
  if (sizes.empty() || std::ranges::min(sizes) < 0 || sizes.back() % format->elements != 0)
    fail("the shape [{}] is not whole blocks of {}", join(sizes), format->elements);
  const Shape shape(sizes.begin(), sizes.end());
  const Expr blocks = sym::floor_div(element_count(shape), format->elements);
  if (call.input(0).dtype() != DType::u8) fail("it needs u8, not {}", call.input(0).type());
  const Value bytes = expect_shape(call.input(0), {blocks * format->bytes}, "the packed bytes");
  const Value numbers = format->decode(BlockFields(reshape(bytes, {blocks, format->bytes})));
  return cast(reshape(numbers, shape), dtype_from_onnx(call.integer("output_dtype", 1)));
}

}  // namespace

Converters packing_converters() {
  return {
      {"BitCast", bit_cast},
      {"DequantizePacked", dequantize_packed},
      {"Pack", pack_codes},
      {"Unpack", unpack_bytes},
  };
}

}  // namespace supple::onnx

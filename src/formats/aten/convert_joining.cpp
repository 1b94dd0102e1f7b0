// ATen's ops that join, repeat, shift and pad tensors, or write one into a view of another.
#include <algorithm>

#include "formats/aten/views.h"

namespace supple::aten {
namespace {

using namespace ops;
using sym::Relation;

Value concatenate(AtenCall& call) {
  Values pieces = call.values("tensors");
  int64_t rank = 0;
  DType dtype = DType::boolean;
  for (const Value piece : pieces) {
    rank = std::max(rank, piece.rank());
    dtype = promote(dtype, piece.dtype());
  }
  // A vector of no elements is passed over, whatever the rank of the others.
  std::erase_if(pieces, [&](Value piece) {
    if (piece.rank() != 1 || rank == 1) return false;
    require(piece, piece.shape()[0], Relation::equal, 0,
            strformat("cannot join {} to tensors of rank {}", piece.type(), rank));
    return true;
  });
  const int64_t axis = call.integer("dim", 0);
  return copy(cast(cat(pieces, rank == 1 ? 0 : axis), dtype));
}

Value repeat(AtenCall& call) {
  const Value x = call.input();
  const Shape counts = call.sizes("repeats");
  if (counts.size() < x.shape().size()) fail("cannot repeat {} by [{}]", x.type(), join(counts));
  const Shape shape = joined({Shape(counts.size() - x.shape().size(), 1), x.shape()});
  Value result = reshape(x, shape);
  for (int64_t axis = 0; axis < result.rank(); ++axis) result = tile(result, axis, counts[axis]);
  return result;
}

Value roll(AtenCall& call) {
  const Shape shifts = call.sizes("shifts");
  Axes axes = call.integers("dims");
  Value x = axes.empty() ? flatten(call.input()) : call.input();
  if (axes.empty()) axes = {0};
  if (shifts.size() < axes.size())
    fail("cannot roll the axes [{}] by [{}]", join(axes), join(shifts));
  for (size_t i = 0; i < axes.size(); ++i) {
    const Expr length = size_along(x, axes[i]);
    const Expr moved = sym::min(sym::mod(shifts[i], sym::max(length, 1)), length);
    x = reshape(
        cat({slice(x, axes[i], length - moved, moved), slice(x, axes[i], 0, length - moved)},
            axes[i]),
        x.shape());
  }
  return reshape(x, call.input().shape());
}

Value flip_axes(AtenCall& call) {
  Value x = call.input();
  for (const int64_t axis : call.integers("dims")) x = x.rank() == 0 ? x : flip(x, axis);
  return x;
}

Converter triangle(bool is_upper) {
  return [is_upper](AtenCall& call) {
    const Value x = call.input();
    if (x.rank() < 2) fail("it needs matrices, not {}", x.type());
    const Value distance = positions(x, x.rank() - 1) - positions(x, x.rank() - 2);
    const Value diagonal = call.value("diagonal", 0);
    return where(is_upper ? ge(distance, diagonal) : le(distance, diagonal), x, full(x, {}, 0));
  };
}

Value convert_difference(AtenCall& call) {
  Values pieces = {call.optional("prepend"), call.input(), call.optional("append")};
  std::erase(pieces, Value());
  const int64_t axis = call.axis(call.input(), -1);
  Value x = cat(pieces, axis);
  const int64_t order = call.integer("n", 1);
  if (order > 64) throw Unsupported{"its order is too high"};
  for (int64_t turn = 0; turn < order; ++turn) {
    const Expr length = sym::max(size_along(x, axis) - 1, 0);
    x = apply(x.dtype() == DType::boolean ? Op::bit_xor : Op::sub,
              {slice(x, axis, 1, length), slice(x, axis, 0, length)});
  }
  return x;
}

/// Pads an axis with its own elements.
Value pad_from_within(Value x, int64_t axis, Expr before, Expr after, std::string_view mode) {
  const Expr length = size_along(x, axis);
  const Value last = size(x.graph(), length - 1);
  const Value place = iota(x.graph(), length + before + after) - size(x.graph(), before);
  if (mode == "replicate") return take(x, normalize_axis(axis, x.rank()), clamp(place, 0, last));
  const bool reflects = mode == "reflect";
  require(x, sym::max(before, after), Relation::at_most, length - (reflects ? 1 : 0),
          "the padding is too large for the axis");
  return take(x, normalize_axis(axis, x.rank()),
              reflects ? last - abs(last - abs(place)) : remainder(place, last + 1));
}

/// The amounts come in pairs, from the last axis to the first.
Value padded(Value x, const Shape& amounts, std::string_view mode, Value fill) {
  for (int64_t pair = 0; pair < std::ssize(amounts) / 2; ++pair) {
    const Expr before = amounts[2 * pair];
    const Expr after = amounts[2 * pair + 1];
    x = mode == "constant" ? pad(x, -1 - pair, before, after, fill)
                           : pad_from_within(x, -1 - pair, before, after, mode);
  }
  return x;
}

Value any_pad(AtenCall& call) {
  return padded(call.input(), call.sizes("pad"), call.text("mode", "constant"),
                call.value("value", 0));
}

Converter edge_pad(std::string_view mode) {
  return [mode](AtenCall& call) { return padded(call.input(), call.sizes("padding"), mode, {}); };
}

/// `slice_scatter` and the like.
Converter write_into(Value (*view)(AtenCall&, Value)) {
  return [view](AtenCall& call) {
    const Value base = copy(call.input());
    return write_through(base, view(call, base), call.value("src"));
  };
}

/// The backward of a view that shows no element twice.
Converter write_into_zeros(Value (*view)(AtenCall&, Value)) {
  return [view](AtenCall& call) {
    const Value base = copy(full(call.input(), call.sizes("input_sizes"), 0));
    return write_through(base, view(call, base), call.input());
  };
}

Value unfold_backward(AtenCall& call) {
  const Shape shape = call.sizes("input_sizes");
  return spread(call.input(), unfold_of(call, numbered(call.graph(), shape), "dim"), shape);
}

Value as_strided_scatter(AtenCall& call) {
  const auto [storage, offset] = call.storage();
  const Value x = call.input();
  const Value base = copy(storage);
  const Value written = write_through(base, as_strided_of(call, base, offset), call.value("src"));
  return apply(Op::restride, {written},
               {.shape = x.shape(), .start = offset, .strides = call.input_strides()});
}

}  // namespace

Converters joining_converters() {
  return {
      {"as_strided_scatter", as_strided_scatter},
      {"cat", concatenate},
      {"concat", concatenate},
      {"constant_pad_nd", any_pad},
      {"diagonal_backward", write_into_zeros(diagonal_of)},
      {"diagonal_scatter", write_into(diagonal_of)},
      {"diff", convert_difference},
      {"flip", flip_axes},
      {"pad", any_pad},
      {"reflection_pad1d", edge_pad("reflect")},
      {"reflection_pad2d", edge_pad("reflect")},
      {"reflection_pad3d", edge_pad("reflect")},
      {"repeat", repeat},
      {"replication_pad1d", edge_pad("replicate")},
      {"replication_pad2d", edge_pad("replicate")},
      {"replication_pad3d", edge_pad("replicate")},
      {"roll", roll},
      {"select_backward", write_into_zeros(select_of)},
      {"select_scatter", write_into(select_of)},
      {"slice_backward", write_into_zeros(slice_of)},
      {"slice_scatter", write_into(slice_of)},
      {"stack", [](AtenCall& c) { return stack(c.values("tensors"), c.integer("dim", 0)); }},
      {"tril", triangle(false)},
      {"triu", triangle(true)},
      {"unfold_backward", unfold_backward},
  };
}

}  // namespace supple::aten

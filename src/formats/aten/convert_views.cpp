// ATen's views, and the ops that are views when they can be.
#include <algorithm>

#include "base/index_error.h"
#include "formats/aten/views.h"
#include "sym/prove.h"

namespace supple::aten {
namespace {

using namespace ops;
using sym::Relation;

constexpr int64_t max_pieces = 1 << 16;

Value reshaped(Value x, Shape sizes) {
  return reshape(x, completed(x, std::move(sizes), element_count(x.shape())));
}

Value view(AtenCall& call) { return reshaped(call.input(), call.sizes("size")); }

Value expand(AtenCall& call) {
  call.ignore({"implicit"});
  const Value x = call.input();
  Shape sizes = call.sizes("size");
  for (int64_t back = 1; back <= std::min(x.rank(), std::ssize(sizes)); ++back) {
    if (sizes.end()[-back] == -1) sizes.end()[-back] = x.shape().end()[-back];
  }
  return broadcast(x, std::move(sizes));
}

Value swap_axes(Value x, int64_t a, int64_t b) {
  Axes axes = first_axes(x.rank());
  if (x.rank() > 0) std::swap(axes[normalize_axis(a, x.rank())], axes[normalize_axis(b, x.rank())]);
  return permute(x, std::move(axes));
}

Value move_axes(AtenCall& call) {
  const Value x = call.input();
  const Axes from = call.integers("source");
  const Axes to = call.integers("destination");
  if (from.size() != to.size()) fail("cannot move the axes [{}] to [{}]", join(from), join(to));
  if (x.rank() == 0) return x;
  Axes axes(x.rank(), -1);
  for (size_t i = 0; i < from.size(); ++i)
    axes[normalize_axis(to[i], x.rank())] = normalize_axis(from[i], x.rank());
  for (const int64_t axis : first_axes(x.rank())) {
    const auto open = std::ranges::find(axes, -1);
    if (open != axes.end() && std::ranges::count(axes, axis) == 0) *open = axis;
  }
  return permute(x, std::move(axes));
}

/// The rank of the result depends on the sizes, so those that are not 1 now must never be.
Value squeeze(AtenCall& call) {
  const Value x = call.input();
  Axes axes = call.has("dim") ? call.integers("dim") : first_axes(x.rank());
  for (int64_t& axis : axes) axis = normalize_axis(axis, std::max<int64_t>(x.rank(), 1));
  const Shape recorded = call.recorded_shape();
  const bool takes_all = recorded.size() + axes.size() == x.shape().size();
  Shape shape;
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    const Expr size = x.shape()[axis];
    const bool is_named = std::ranges::count(axes, axis) > 0;
    if (is_named && (takes_all || sym::provably_equal(size, 1))) {
      require(x, size, Relation::equal, 1, "the model was captured with this axis squeezed");
      continue;
    }
    if (is_named) {
      require(x, 1, Relation::at_most, sym::max(size - 1, 1 - size),
              "the model was captured with this axis not of size 1");
    }
    shape.push_back(size);
  }
  return reshape(x, std::move(shape));
}

Value narrow(AtenCall& call) {
  const Value x = call.input();
  const int64_t axis = call.axis(x);
  return slice(x, axis, from_front(call.size("start"), size_along(x, axis)), call.size("length"));
}

Values cut(Value x, int64_t axis, const Shape& sizes) {
  Values pieces;
  Expr start = 0;
  for (const Expr size : sizes) {
    pieces.push_back(slice(x, axis, start, size));
    start = start + size;
  }
  require(x, start, Relation::equal, size_along(x, axis),
          strformat("cannot split axis {} of {} into [{}]", axis, x.type(), join(sizes)));
  return pieces;
}

int64_t piece_count(AtenCall& call) {
  return std::min(std::ssize(call.node().results), max_pieces);
}

/// As many pieces as were captured, each of `size` but for the last.
Values cut_evenly(AtenCall& call, Value x, Expr size) {
  const int64_t axis = call.axis(x, 0);
  const Expr length = size_along(x, axis);
  Shape sizes(std::max<int64_t>(piece_count(call), 1), size);
  sizes.back() = length - size * (std::ssize(sizes) - 1);
  const std::string reason = strformat("the model was captured with {} pieces", sizes.size());
  require(x, sizes.back(), Relation::at_most, size, reason);
  if (sizes.size() > 1) require(x, sym::min(length, 1), Relation::at_most, sizes.back(), reason);
  return cut(x, axis, sizes);
}

Values convert_split(AtenCall& call) {
  const Value x = call.input();
  if (call.is_list("split_size")) return cut(x, call.axis(x, 0), call.sizes("split_size"));
  return cut_evenly(call, x, call.size("split_size"));
}

Values split_with_sizes(AtenCall& call) {
  return cut(call.input(), call.axis(call.input(), 0), call.sizes("split_sizes"));
}

Values chunk(AtenCall& call) {
  const Value x = call.input();
  return cut_evenly(call, x, sym::ceil_div(size_along(x, call.axis(x, 0)), call.integer("chunks")));
}

Values unbind(AtenCall& call) {
  const Value x = call.input();
  const int64_t axis = call.axis(x, 0);
  require(x, size_along(x, axis), Relation::equal, piece_count(call),
          "the model was captured with this many slices");
  Values slices;
  for (int64_t i = 0; i < piece_count(call); ++i) slices.push_back(select(x, axis, i));
  return slices;
}

/// `x` with the axes from `first` to `last` replaced by `sizes`.
Value regrouped(Value x, int64_t first, int64_t last, const Shape& sizes) {
  if (first > last) fail("axis {} of {} comes after axis {}", first, x.type(), last);
  const std::span<const Expr> shape = x.shape();
  const Expr count = element_count(shape.subspan(first, last + 1 - first));
  return reshape(x,
                 joined({shape.first(first), completed(x, sizes, count), shape.subspan(last + 1)}));
}

Value flatten_axes(AtenCall& call) {
  const Value x = at_least_vector(call.input());
  return regrouped(x, call.axis(x, 0, "start_dim"), call.axis(x, -1, "end_dim"), {-1});
}

Value to(AtenCall& call) {
  const Value x = call.input();
  const DType dtype =
      call.has("other") ? call.value("other").dtype() : call.dtype().value_or(x.dtype());
  return call.flag("copy") ? copy(cast(x, dtype)) : cast(x, dtype);
}

Value plain_dropout(AtenCall& call) {
  const Value x = call.input();
  const Value chance = 1 - call.value("p");
  if (!call.flag("train")) return x;
  const Value scale = where(eq(chance, 0), 0.0, 1 / chance);
  return copy(cast(widen(x) * where(random_mask(call, x.shape(), chance), scale, 0), x.dtype()));
}

Value itself(AtenCall& call) { return call.input(); }

}  // namespace

Value slice_of(AtenCall& call, Value x) {
  return slice_between(x, call.axis(x, 0), call.size("start", 0),
                       call.size("end", sym::Range::highest), call.integer("step", 1));
}

Value select_of(AtenCall& call, Value x) {
  const int64_t axis = call.axis(x);
  const Expr index = call.size("index");
  const Expr length = size_along(x, axis);
  require(x, -length, Relation::at_most, index, std::string(index_reason));
  require(x, index + 1, Relation::at_most, length, std::string(index_reason));
  return select(x, axis, from_front(index, length));
}

Value diagonal_of(AtenCall& call, Value x) {
  const int64_t first = call.axis(x, 0, "dim1");
  const int64_t second = call.axis(x, 1, "dim2");
  Axes order = first_axes(x.rank());
  std::erase_if(order, [&](int64_t axis) { return axis == first || axis == second; });
  order.insert(order.end(), {first, second});
  x = permute(x, std::move(order));
  const Expr offset = call.size("offset", 0);
  const Expr row = sym::max(-offset, 0);
  const Expr column = sym::max(offset, 0);
  const Expr columns = size_along(x, -1);
  const Expr length = sym::max(sym::min(size_along(x, -2) - row, columns - column), 0);
  return apply(
      Op::restride, {regrouped(x, x.rank() - 2, x.rank() - 1, {-1})},
      {.axis = -1, .shape = {length}, .start = row * columns + column, .strides = {columns + 1}});
}

Value unfold_of(AtenCall& call, Value x, AtenCall::Name axis_name) {
  const Value rows = at_least_vector(x);
  const int64_t axis = call.axis(x, {}, axis_name);
  const Expr size = call.size("size");
  const Expr step = call.size("step");
  if (x.rank() == 0) return slice(rows, 0, 0, size);
  require(x, size, Relation::at_most, x.shape()[axis], "the window must fit in the axis");
  const Expr count = sym::floor_div(x.shape()[axis] - size, step) + 1;
  Axes order = first_axes(x.rank() + 1);
  std::rotate(order.begin() + axis + 1, order.begin() + axis + 2, order.end());
  return permute(
      apply(Op::restride, {x}, {.axis = axis, .shape = {count, size}, .strides = {step, 1}}),
      std::move(order));
}

Value as_strided_of(AtenCall& call, Value storage, Expr offset) {
  return apply(Op::restride, {storage},
               {.shape = call.sizes("size"),
                .start = call.size("storage_offset", offset),
                .strides = call.sizes("stride")});
}

Converters view_converters() {
  return {
      {"_reshape_alias",
       [](AtenCall& c) {
         c.ignore({"stride"});
         return view(c);
       }},
      {"_unsafe_view", view},
      {"alias", itself},
      {"as_strided",
       [](AtenCall& c) {
         const auto [storage, offset] = c.storage();
         return as_strided_of(c, storage, offset);
       }},
      {"broadcast_to", expand},
      {"chunk", chunk},
      {"detach", itself},
      {"diagonal", [](AtenCall& c) { return diagonal_of(c, c.input()); }},
      {"expand", expand},
      {"expand_as", [](AtenCall& c) { return broadcast(c.input(), c.value("other").shape()); }},
      {"mT", [](AtenCall& c) { return transpose(c.input()); }},
      {"movedim", move_axes},
      {"narrow", narrow},
      {"permute", [](AtenCall& c) { return permute(c.input(), c.integers("dims")); }},
      {"select", [](AtenCall& c) { return select_of(c, c.input()); }},
      {"slice", [](AtenCall& c) { return slice_of(c, c.input()); }},
      {"split", convert_split},
      {"split_with_sizes", split_with_sizes},
      {"squeeze", squeeze},
      {"t", [](AtenCall& c) { return swap_axes(c.input(), 0, -1); }},
      {"transpose",
       [](AtenCall& c) { return swap_axes(c.input(), c.integer("dim0"), c.integer("dim1")); }},
      {"unbind", unbind},
      {"unflatten",
       [](AtenCall& c) {
         const int64_t axis = normalize_axis(c.integer("dim"), c.input().rank());
         return regrouped(c.input(), axis, axis, c.sizes("sizes"));
       }},
      {"unfold", [](AtenCall& c) { return unfold_of(c, c.input(), "dimension"); }},
      {"unsafe_split", convert_split},
      {"unsafe_split_with_sizes", split_with_sizes},
      {"unsqueeze", [](AtenCall& c) { return unsqueeze(c.input(), c.integer("dim")); }},
      {"view", view},
      {"view_as", [](AtenCall& c) { return reshape(c.input(), c.value("other").shape()); }},
  };
}

Converters maybe_view_converters() {
  return {
      {"contiguous", itself},
      {"dropout", plain_dropout},
      {"flatten", flatten_axes},
      {"reshape", [](AtenCall& c) { return reshaped(c.input(), c.sizes("shape")); }},
      {"reshape_as", [](AtenCall& c) { return reshape(c.input(), c.value("other").shape()); }},
      {"to", to},
      {"type_as", to},
  };
}

}  // namespace supple::aten

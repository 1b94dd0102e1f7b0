// ONNX's ops that read or change shapes.
#include <algorithm>

#include "formats/onnx/call.h"
#include "formats/onnx/runtime_axes.h"
#include "ir/infer.h"
#include "ops/indexing.h"
#include "ops/known_values.h"
#include "sym/prove.h"

namespace supple::onnx {
namespace {

using sym::Relation;

Values shape(OnnxCall& call) {
  const Shape& all = call.input(0).shape();
  const int64_t rank = std::ssize(all);
  const auto bound = [&](int64_t axis) {
    return std::clamp<int64_t>(axis < 0 ? axis + rank : axis, 0, rank);
  };
  const int64_t start = bound(call.integer("start", 0));
  const int64_t end = std::max(start, bound(call.integer("end", rank)));
  return {call.graph().add(Op::sizes, {}, {.shape = {all.begin() + start, all.begin() + end}})};
}

/// Without `allowzero`, a 0 stands for the input's size on that axis. A computed size may turn out
/// to be that or -1, though it hardly ever does.
Expr unless_zero(OnnxCall& call, Expr size, size_t axis) {
  const Value x = call.input(0);
  const bool exists = axis < x.shape().size();
  if (!size.is_constant()) {
    if (exists && sym::exact_quotient(x.shape()[axis], size)) return size;
    const Expr least = exists ? sym::min(x.shape()[axis], 1) : 1;
    const std::string doubt = strformat("a size of 0 or -1 on axis {} stands for another", axis);
    const auto guess = [&](Expr low) {
      return call.scope().guess({.yes = {Relation::at_most, low, size},
                                 .no = {Relation::at_most, size, low - 1},
                                 .decides_rank = false},
                                doubt);
    };
    if (guess(least)) return size;
    const Expr value = guess(0) ? 0 : -1;
    call.graph().require({Relation::equal, size, value}, [&] {
      return strformat("cannot reshape {} with the size {} on axis {}", x.type(), size, axis);
    });
    size = value;
  }
  if (size != 0) return size;
  if (!exists) fail("a 0 copies the size of axis {}, which {} lacks", axis, x.type());
  return x.shape()[axis];
}

/// The sizes that a shape stands for, where any of its elements may turn out to be 0 or -1.
Value resolved_shape(OnnxCall& call, Value x, Value given) {
  using namespace ops;
  Graph& graph = call.graph();
  Shape copied = x.shape();
  copied.resize(fixed(given.shape()[0], "the length of a shape"), 0);
  if (!call.flag("allowzero"))
    given = where(eq(given, 0), Value(graph.add(Op::sizes, {}, {.shape = copied})), given);
  const Value known = reduce(Op::reduce_prod, where(eq(given, -1), 1, given), {0});
  return where(eq(given, -1), div_trunc(ops::size(graph, element_count(x.shape())), max(known, 1)),
               given);
}

Values convert_reshape(OnnxCall& call) {
  const Value x = call.input(0);
  if (!call.is_fixed(1) && !ops::known_integers(call.input(1))) {
    const Value sizes = resolved_shape(call, x, call.input(1, 1));
    return {ops::reshape(x, call.scope().sizes_in(sizes, Sign::nonnegative))};
  }
  Shape sizes = call.sizes(1);
  if (!call.flag("allowzero")) {
    for (size_t axis = 0; axis < sizes.size(); ++axis)
      sizes[axis] = unless_zero(call, sizes[axis], axis);
  }
  if (std::ranges::count(sizes, -1) > 1) fail("the shape [{}] has more than one -1", join(sizes));
  if (const auto inferred = std::ranges::find(sizes, -1); inferred != sizes.end()) {
    const Expr known = -element_count(sizes);
    const Expr total = element_count(x.shape());
    const std::optional<Expr> exact = sym::exact_quotient(total, known);
    if (!exact) {
      call.graph().require({Relation::at_most, 1, known}, [&] {
        return strformat("cannot infer the -1 in [{}] for {}", join(sizes), x.type());
      });
    }
    *inferred = exact ? *exact : sym::floor_div(total, known);
  }
  return {ops::reshape(x, std::move(sizes))};
}

bool turns_out_to_be_one(OnnxCall& call, Expr size, int64_t axis) {
  const std::string doubt = strformat("the size of axis {} decides the result's rank", axis);
  return !call.scope().guess({{Relation::at_most, 2, size}, {Relation::at_most, size, 1}}, doubt) &&
         call.scope().guess({{Relation::equal, size, 1}, {Relation::equal, size, 0}}, doubt);
}

Values squeeze(OnnxCall& call) {
  const Value x = call.input(0);
  if (!call.is_fixed(1)) return {squeeze_axes(call, x, call.input(1))};
  const std::optional<Axes> given = call.attribute_or_input("axes", 1);
  const Axes axes = sorted_axes(given.value_or(Axes()), x.rank());
  Shape kept;
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    const Expr size = x.shape()[axis];
    if (given ? std::ranges::binary_search(axes, axis) : turns_out_to_be_one(call, size, axis)) {
      call.graph().require({Relation::equal, size, 1}, [&] {
        return strformat("cannot squeeze axis {} of {}", axis, x.type());
      });
    } else {
      kept.push_back(size);
    }
  }
  return {ops::reshape(x, std::move(kept))};
}

Values convert_unsqueeze(OnnxCall& call) {
  if (!call.is_fixed(1)) return {unsqueeze_axes(call, call.input(0), call.input(1))};
  const std::optional<Axes> axes = call.attribute_or_input("axes", 1);
  if (!axes) fail("the axes are missing");
  Shape sizes = call.input(0).shape();
  for (const int64_t axis : sorted_axes(*axes, std::ssize(sizes) + std::ssize(*axes))) {
    sizes.insert(sizes.begin() + axis, 1);
  }
  return {ops::reshape(call.input(0), std::move(sizes))};
}

Values convert_transpose(OnnxCall& call) {
  Axes reversed = first_axes(call.input(0).rank());
  std::ranges::reverse(reversed);
  return {ops::permute(call.input(0), call.integers("perm").value_or(reversed))};
}

Values expand(OnnxCall& call) {
  const std::array shapes = {call.input(0).shape(), call.sizes(1, Sign::nonnegative)};
  return {ops::broadcast(call.input(0), broadcast_shapes(call.graph(), shapes))};
}

Values convert_tile(OnnxCall& call) {
  Value x = call.input(0);
  const Shape repeats = call.sizes(1, Sign::nonnegative);
  if (std::ssize(repeats) != x.rank()) fail("cannot repeat {} by [{}]", x.type(), join(repeats));
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    if (repeats[axis] != 1) x = ops::tile(x, axis, repeats[axis]);
  }
  return {x};
}

/// Moves blocks of pixels out of the channels, or into them.
Converter shuffle_pixels(bool to_space) {
  return [to_space](OnnxCall& call) {
    const Value x = call.input(0, 4);
    const int64_t side = call.count("blocksize");
    const Expr batch = x.shape()[0];
    const Expr channels = sym::floor_div(x.shape()[1], to_space ? Expr(side) * side : 1);
    const Expr rows = sym::floor_div(x.shape()[2], to_space ? 1 : side);
    const Expr columns = sym::floor_div(x.shape()[3], to_space ? 1 : side);
    const bool is_block_first = call.choice("mode", {"DCR", "CRD"}) == "DCR";
    const Axes order = is_block_first ? Axes{0, 3, 4, 1, 5, 2} : Axes{0, 1, 4, 2, 5, 3};
    if (!to_space) {
      const Value blocks = ops::reshape(x, {batch, channels, rows, side, columns, side});
      return ops::reshape(ops::unpermute(blocks, order),
                          {batch, channels * side * side, rows, columns});
    }
    const Shape deep = is_block_first ? Shape{batch, side, side, channels, rows, columns}
                                      : Shape{batch, channels, side, side, rows, columns};
    return ops::reshape(ops::permute(ops::reshape(x, deep), order),
                        {batch, channels, rows * side, columns * side});
  };
}

Values convert_size(OnnxCall& call) {
  return {ops::cast(ops::size(call.graph(), element_count(call.input(0).shape())), DType::i64)};
}

}  // namespace

Converters shape_converters() {
  return {
      {"DepthToSpace", shuffle_pixels(true)},
      {"Expand", expand},
      {"Flatten",
       [](OnnxCall& call) { return Values{as_matrix(call.input(0), call.integer("axis", 1))}; }},
      {"Identity", [](OnnxCall& call) { return call.data(); }},
      {"Reshape", convert_reshape},
      {"Shape", shape},
      {"Size", convert_size},
      {"SpaceToDepth", shuffle_pixels(false)},
      {"Squeeze", squeeze},
      {"Tile", convert_tile},
      {"Transpose", convert_transpose},
      {"Unsqueeze", convert_unsqueeze},
  };
}

}  // namespace supple::onnx

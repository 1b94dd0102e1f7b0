#include "formats/mlir/tensors.h"

#include <algorithm>

#include "sym/prove.h"

namespace supple::mlir {
namespace {

/// "[offsets] [sizes] [strides]" of a piece along one axis.
std::string placement(Writer& out, const Shape& piece, int64_t axis, Expr start, int64_t step) {
  Shape offsets(piece.size(), 0);
  Shape strides(piece.size(), 1);
  offsets[axis] = start;
  strides[axis] = step;
  const std::string first = out.sizes(offsets);
  return strformat("{} {} {}", first, out.sizes(piece), out.sizes(strides));
}

/// One side of a reshape, with each group as one axis.
struct Grouping {
  void add(const Shape& shape, size_t begin, size_t end) {
    const Shape sizes(shape.begin() + static_cast<int64_t>(begin),
                      shape.begin() + static_cast<int64_t>(end));
    counts.push_back(element_count(sizes));
    Axes axes = first_axes(static_cast<int64_t>(end));
    axes.erase(axes.begin(), axes.begin() + static_cast<int64_t>(begin));
    groups.push_back("[" + join(axes) + "]");
  }

  Shape counts;
  Names groups;
};

/// The index as an affine map, if each part is a loop's variable or the 0 of an axis of size 1.
std::optional<Names> map_of(const Index& index, const Shape& shape, const Shape& loop_sizes) {
  Names map;
  for (size_t axis = 0; axis < index.size(); ++axis) {
    const bool is_loop = index[axis].kind() == sym::Kind::index &&
                         sym::provably_equal(loop_sizes[index[axis].node().number], shape[axis]);
    if (!is_loop && shape[axis] != 1) return std::nullopt;
    map.push_back(is_loop ? strformat("d{}", index[axis].node().number) : "0");
  }
  return map;
}

}  // namespace

Ssa empty(Writer& out, const Type& type) {
  Names sizes;
  for (const Expr size : type.shape) {
    if (!size.is_constant()) sizes.push_back(out.size(size));
  }
  return {out.op("tensor.empty({}) : {}", join(sizes), tensor_type(type)), type};
}

Ssa filled(Writer& out, const Type& type, const Name& element) {
  return {out.op("linalg.fill ins({} : {}) outs({}) -> {}", element, element_type(type.dtype),
                 typed(empty(out, type)), tensor_type(type)),
          type};
}

Ssa retyped(Writer& out, const Ssa& x, const Type& type) {
  if (tensor_type(x.type) == tensor_type(type)) return {x.name, type};
  return {out.op("tensor.cast {} to {}", typed(x), tensor_type(type)), type};
}

Name extract(Writer& out, const Ssa& x, const Index& index) {
  const std::string places = join(index, ", ", [&](Expr place) { return out.size(place); });
  return out.op("tensor.extract {}[{}] : {}", x.name, places, tensor_type(x.type));
}

Ssa slice(Writer& out, const Ssa& x, int64_t axis, Expr start, Expr size, int64_t step) {
  Type type = x.type;
  type.shape[axis] = size;
  return {
      out.op("tensor.extract_slice {}{} : {} to {}", x.name,
             placement(out, type.shape, axis, start, step), tensor_type(x.type), tensor_type(type)),
      type};
}

Ssa insert(Writer& out, const Ssa& piece, const Ssa& whole, int64_t axis, Expr start) {
  return {out.op("tensor.insert_slice {} into {}{} : {} into {}", piece.name, whole.name,
                 placement(out, piece.type.shape, axis, start, 1), tensor_type(piece.type),
                 tensor_type(whole.type)),
          whole.type};
}

Ssa reshape(Writer& out, const Ssa& x, const Shape& shape) {
  const Type result = x.type.with_shape(shape);
  if (std::ranges::count(x.type.shape, 0) + std::ranges::count(shape, 0) > 0)
    return empty(out, result);
  const bool has_one_element = x.type.rank() == 0 || shape.empty();
  const Shape from = has_one_element ? Shape(x.type.rank(), 1) : x.type.shape;
  const Shape to = has_one_element ? Shape(shape.size(), 1) : shape;
  Grouping before;
  Grouping after;
  for (const AxisGroup& group : has_one_element ? std::vector<AxisGroup>() : group_axes(from, to)) {
    before.add(from, group.from_begin, group.from_end);
    after.add(to, group.to_begin, group.to_end);
  }
  for (size_t i = 0; i < before.counts.size() && before.counts.size() > 1; ++i) {
    if (sym::provably_differ(before.counts[i], after.counts[i])) return empty(out, result);
    // The totals agree, so a group can differ only if another is empty.
    if (!sym::provably_equal(before.counts[i], after.counts[i])) {
      out.require({sym::Relation::equal, before.counts[i], after.counts[i]},
                  strformat("cannot view {} as {}", x.type, result));
    }
  }
  Ssa y = retyped(out, x, x.type.with_shape(from));
  if (before.counts.size() < from.size()) {
    const Type collapsed = x.type.with_shape(before.counts);
    y = {out.op("tensor.collapse_shape {} [{}] : {} into {}", y.name, join(before.groups),
                tensor_type(y.type), tensor_type(collapsed)),
         collapsed};
  }
  y = retyped(out, y, x.type.with_shape(after.counts));
  if (after.counts.size() < to.size()) {
    const Type expanded = x.type.with_shape(to);
    y = {out.op("tensor.expand_shape {} [{}] output_shape {} : {} into {}", y.name,
                join(after.groups), out.sizes(to), tensor_type(y.type), tensor_type(expanded)),
         expanded};
  }
  return retyped(out, y, result);
}

Names loops(int64_t count) {
  Names names;
  while (std::ssize(names) < count) names.push_back(strformat("d{}", names.size()));
  return names;
}

Ssa generic(Writer& out, int64_t count, const std::vector<Mapped>& inputs, const Mapped& result,
            Body body) {
  std::vector<Mapped> all = inputs;
  all.push_back(result);
  const std::string maps = join(all, ", ", [&](const Mapped& operand) {
    return strformat("affine_map<({}) -> ({})>", join(loops(count)), join(operand.map));
  });
  const std::string kinds = join(loops(count), ", ", [&](const Name& loop) {
    return std::ranges::count(result.map, loop) > 0 ? "\"parallel\"" : "\"reduction\"";
  });
  const std::string given =
      strformat(" ins({} : {})", join(inputs, ", ", [](const Mapped& x) { return x.value.name; }),
                join(inputs, ", ", [](const Mapped& x) { return tensor_type(x.value.type); }));
  Ssa y{out.new_name(), result.value.type};
  out.line("{} = linalg.generic {{indexing_maps = [{}], iterator_types = [{}]}}{} outs({}) {{",
           y.name, maps, kinds, inputs.empty() ? "" : given, typed(result.value));
  Names elements;
  out.line("^bb0({}):", join(all, ", ", [&](const Mapped& x) {
             return strformat("{}: {}", elements.emplace_back(out.new_name()),
                              element_type(x.value.type.dtype));
           }));
  out.nested([&] { out.line("linalg.yield {} : {}", body(elements), element_type(y.type.dtype)); });
  out.line("}} -> {}", tensor_type(y.type));
  return y;
}

Ssa tabulate(Writer& out, const Type& type, const std::vector<std::pair<Ssa, Index>>& inputs,
             Body body) {
  std::vector<Mapped> mapped;
  for (const auto& [x, index] : inputs) {
    if (const auto map = map_of(index, x.type.shape, type.shape)) mapped.push_back({x, *map});
  }
  return generic(
      out, type.rank(), mapped, {empty(out, type), loops(type.rank())}, [&](const Names& given) {
        Names elements;
        auto next = given.begin();
        for (const auto& [x, index] : inputs)
          elements.push_back(map_of(index, x.type.shape, type.shape) ? *next++
                                                                     : extract(out, x, index));
        return body(elements);
      });
}

void require_all(Writer& out, const Ssa& x, Body test, std::string_view message) {
  const Ssa start = filled(out, {DType::boolean}, out.number(int64_t{1}, DType::boolean));
  const Ssa all =
      generic(out, x.type.rank(), {{x, loops(x.type.rank())}}, {start}, [&](const Names& elements) {
        return out.op("arith.andi {}, {} : i1", test(elements), elements[1]);
      });
  out.line("cf.assert {}, {}", extract(out, all, {}), string_literal(message));
}

}  // namespace supple::mlir

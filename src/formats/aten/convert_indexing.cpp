// ATen's ops that pick or place elements by tensors of indices and by masks.
#include <algorithm>

#include "formats/aten/call.h"
#include "ir/arithmetic.h"

namespace supple::aten {
namespace {

using namespace ops;
using sym::Relation;

bool is_mask(Value index) {
  return index && (index.dtype() == DType::boolean || index.dtype() == DType::u8);
}

/// NumPy's advanced indexing. Indexed axes that are not neighbours move to the front.
struct Indexing {
  Indexing(Value x, const Values& given) : order(first_axes(x.rank())) {
    Axes indexed;
    int64_t next = 0;
    for (const Value index : given) {
      if (is_mask(index) && index.rank() == 0) throw Unsupported{"a mask has rank 0"};
      for (int64_t i = 0; is_mask(index) && i < index.rank(); ++i) {
        require(x, index.shape()[i], Relation::equal, size_along(x, next + i),
                strformat("the mask {} does not suit {}", index.type(), x.type()));
      }
      for (const Value part : is_mask(index) ? true_indices(index) : Values{index}) {
        if (part) indices.push_back(part);
        if (part) indexed.push_back(next);
        ++next;
      }
    }
    if (indexed.empty()) throw Unsupported{"it has no index"};
    axis = indexed[0];
    if (indexed.back() - axis + 1 == std::ssize(indexed)) return;
    std::ranges::stable_partition(order,
                                  [&](int64_t a) { return std::ranges::count(indexed, a) > 0; });
    axis = 0;
  }

  [[nodiscard]] Value pick(Value x) const {
    Values operands = indices;
    operands.insert(operands.begin(), permute(x, order));
    return apply(Op::gather, std::move(operands), {.axis = axis, .wrap = true});
  }

  [[nodiscard]] Value place(Op op, Value x, Value updates) const {
    Values operands = indices;
    operands.insert(operands.begin(), {permute(x, order), updates});
    return unpermute(apply(op, std::move(operands), {.axis = axis, .wrap = true}), order);
  }

  Axes order;
  Values indices;
  int64_t axis = 0;
};

Value index(AtenCall& call) {
  return Indexing(call.input(), call.values("indices")).pick(call.input());
}

Value index_put(AtenCall& call) {
  call.ignore({"unsafe"});
  const Value x = call.input();
  const Values indices = call.values("indices");
  Value updates = cast(call.value("values"), x.dtype());
  const bool accumulates = call.flag("accumulate");
  if (indices.size() == 1 && is_mask(indices[0]) && updates.rank() == 0) {
    const Shape leading(x.shape().begin(),
                        x.shape().begin() + std::min(indices[0].rank(), x.rank()));
    for (size_t axis = 0; axis < leading.size(); ++axis)
      require(x, indices[0].shape()[axis], Relation::equal, leading[axis],
              "the mask must suit the tensor");
    const Value mask =
        reshape(truth(indices[0]), joined({leading, Shape(x.rank() - leading.size(), 1)}));
    return where(mask, accumulates ? x + updates : updates, x);
  }
  const Indexing indexing(x, indices);
  while (updates.rank() > indexing.pick(x).rank()) updates = select(updates, 0, 0);
  return indexing.place(accumulates ? Op::scatter_add : Op::scatter, x, updates);
}

Value index_select(AtenCall& call) {
  const Value x = call.input();
  const Value picked = take(at_least_vector(x), call.axis(x), flatten(call.value("index")));
  return x.rank() == 0 ? reshape(picked, {}) : picked;
}

Value gather_along(AtenCall& call) {
  call.ignore({"sparse_grad"});
  const Value index = call.value("index");
  const Value x = at_least_vector(call.input());
  const int64_t axis = call.axis(x);
  if (element_count(index.shape()) == 0) return full(x, index.shape(), 0);
  return reshape(take_along(x, axis, at_least_vector(index)), index.shape());
}

/// Applies a scatter with `place(op, base, updates)`, under one of ATen's names for a reduction.
Value reduce_into(AtenCall& call, Value x, Value updates, const std::string& how,
                  FunctionRef<Value(Op, Value, Value)> place) {
  static const std::map<std::string, Op> ops = {
      {"", Op::scatter},         {"add", Op::scatter_add},      {"sum", Op::scatter_add},
      {"mean", Op::scatter_add}, {"multiply", Op::scatter_mul}, {"prod", Op::scatter_mul},
      {"amin", Op::scatter_min}, {"amax", Op::scatter_max}};
  const auto found = ops.find(how);
  if (found == ops.end()) fail("there is no reduction {}", quote(how));
  const Op op = found->second;
  const bool includes_self = call.flag("include_self", true);
  if (!includes_self)
    x = place(Op::scatter, x, full(x, {}, identity_of(combiner_of(op), x.dtype())));
  const Value total = place(op, x, cast(updates, x.dtype()));
  if (how != "mean") return total;
  const Value one = full(x, {}, 1);
  const Value count = max(place(op, full(x, x.shape(), int64_t{includes_self}), one), one);
  return is_float(x.dtype()) ? total / count : floor_divide(total, count);
}

Converter scatter_along(std::string fallback) {
  return [fallback = std::move(fallback)](AtenCall& call) {
    const Value x = at_least_vector(call.input());
    const Value index = at_least_vector(call.value("index"));
    const int64_t axis = call.axis(x);
    const std::string how = call.text("reduce", fallback);
    Value updates = call.has("src") ? at_least_vector(call.value("src")) : call.value("value");
    call.ignore({"include_self"});
    if (element_count(index.shape()) == 0) return copy(call.input());
    for (int64_t i = 0; i < updates.rank(); ++i)
      updates = slice(updates, i, 0, size_along(index, i));
    const auto place = [&](Op op, Value base, Value values) {
      Values operands = indices_along(index, axis);
      operands.insert(operands.begin(), {base, values});
      return apply(op, std::move(operands));
    };
    return reshape(reduce_into(call, x, updates, how, place), call.input().shape());
  };
}

/// `index_add` and the like, which write whole slices.
Converter scatter_slices(std::string fallback) {
  return [fallback = std::move(fallback)](AtenCall& call) {
    const Value x = at_least_vector(call.input());
    const bool fills = !call.has("source");
    Value updates = fills ? call.value("value") : call.value("source");
    if (call.has("alpha")) updates = updates * cast(call.value("alpha"), updates.dtype());
    const auto place = [&](Op op, Value base, Value values) {
      return apply(op, {base, values, flatten(call.value("index"))},
                   {.axis = call.axis(x), .wrap = fills});
    };
    return reshape(reduce_into(call, x, updates, call.text("reduce", fallback), place),
                   call.input().shape());
  };
}

Value masked_scatter(AtenCall& call) {
  const Value x = call.input();
  const Shape shape =
      broadcast_shapes(x.graph(), std::array{x.shape(), call.value("mask").shape()});
  const Value mask = flatten(broadcast(truth(call.value("mask")), shape));
  // The source moves up by one, so that the elements which keep their values have one to pick.
  const Value source = pad(flatten(call.value("source")), 0, 1, 0, full(x, {}, 0));
  const Value place = where(mask, apply(Op::cumsum, {mask}), 0);
  return where(reshape(mask, shape), reshape(take(source, 0, place), shape), x);
}

Value masked_select(AtenCall& call) {
  const Value x = call.input();
  const Shape shape =
      broadcast_shapes(x.graph(), std::array{x.shape(), call.value("mask").shape()});
  return take(flatten(broadcast(x, shape)), 0,
              true_positions(broadcast(call.value("mask"), shape)));
}

Value nonzero(AtenCall& call) {
  const Value x = call.input();
  if (x.rank() > 0) return stack(true_indices(x), 1);
  const Value found = true_positions(x);
  return full(found, {found.shape()[0], 0}, 0);
}

/// Each position as many times as `repeats` says.
Value repeated_positions(AtenCall& call) {
  if (call.has("self")) throw Unsupported{"it repeats a tensor"};
  const Value repeats = call.input();
  const Value ends = apply(Op::cumsum, {repeats});
  // A negative count stands in for the total, so that it is the one reported.
  const Value least = reduce(Op::reduce_min, repeats, {0});
  const Expr count = read_size(where(lt(least, 0), least, sum(repeats, {0})));
  require(repeats, count, Relation::equal, call.size("output_size", count),
          "`output_size` is wrong");
  const Value steps = spread(full(ends, ends.shape(), 1), ends, {count});
  return cast(apply(Op::cumsum, {steps}), repeats.dtype());
}

}  // namespace

Converters indexing_converters() {
  return {
      {"_index_put_impl", index_put},
      {"_unsafe_index", index},
      {"_unsafe_index_put", index_put},
      {"gather", gather_along},
      {"index", index},
      {"index_add", scatter_slices("add")},
      {"index_copy", scatter_slices("")},
      {"index_fill", scatter_slices("")},
      {"index_put", index_put},
      {"index_reduce", scatter_slices("")},
      {"index_select", index_select},
      {"masked_scatter", masked_scatter},
      {"masked_select", masked_select},
      {"nonzero", nonzero},
      {"repeat_interleave", repeated_positions},
      {"scatter", scatter_along("")},
      {"scatter_add", scatter_along("add")},
      {"scatter_reduce", scatter_along("")},
      {"take",
       [](AtenCall& c) {
         return apply(Op::gather, {flatten(c.input()), c.value("index")}, {.wrap = true});
       }},
  };
}

}  // namespace supple::aten

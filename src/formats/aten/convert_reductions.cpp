// ATen's reductions and scans.
#include <algorithm>
#include <cmath>

#include "formats/aten/call.h"

namespace supple::aten {
namespace {

using namespace ops;

/// The `dim` and `keepdim` of a reduction. No axes means all of them.
struct Folding {
  Folding(AtenCall& call, Value x) : keep_dims(call.flag("keepdim")) {
    for (const int64_t axis : call.integers("dim"))
      axes.push_back(normalize_axis(axis, std::max<int64_t>(x.rank(), 1)));
    if (axes.empty() || x.rank() == 0) axes = first_axes(x.rank());
  }

  Value operator()(Op op, Value x) const {
    return apply(op, {x}, {.axes = axes, .keep_dims = keep_dims});
  }

  /// A result that has kept its axes, in the shape that was asked for.
  [[nodiscard]] Value shaped(Value kept) const {
    Shape shape;
    for (int64_t axis = 0; axis < kept.rank(); ++axis) {
      if (keep_dims || std::ranges::count(axes, axis) == 0) shape.push_back(kept.shape()[axis]);
    }
    return reshape(kept, std::move(shape));
  }

  Axes axes;
  bool keep_dims;
};

/// A reduction or a scan whose `dtype`, if given, is that of both its operand and its result.
Value in_dtype(AtenCall& call, FunctionRef<Value(Value)> work) {
  const std::optional<DType> dtype = call.dtype();
  return dtype ? cast(work(cast(call.input(), *dtype)), *dtype) : work(call.input());
}

Converter accumulation(Op op) {
  return [op](AtenCall& call) {
    return in_dtype(call, [&](Value x) { return Folding(call, x)(op, x); });
  };
}

Converter scan(Op op) {
  return [op](AtenCall& call) {
    return in_dtype(call, [&](Value x) {
      return reshape(apply(op, {at_least_vector(x)}, {.axis = call.axis(x)}), x.shape());
    });
  };
}

Value extreme(Op op, Value x, const Folding& folding) {
  for (const int64_t axis : folding.axes) {
    require(x, 1, sym::Relation::at_most, x.shape()[axis],
            strformat("axis {} of {} is empty, and so has no extreme", axis, x.type()));
  }
  return folding(op, x);
}

Value position_of_extreme(Op op, Value x, const Folding& folding) {
  if (std::ssize(folding.axes) == 1)
    return apply(op, {x}, {.axis = folding.axes[0], .keep_dims = folding.keep_dims});
  return reshape(apply(op, {flatten(x)}), Shape(folding.keep_dims ? x.rank() : 0, 1));
}

Converter extremes(Op op) {
  return [op](AtenCall& call) { return extreme(op, call.input(), Folding(call, call.input())); };
}

Converter positions_of_extremes(Op op) {
  return [op](AtenCall& call) {
    return position_of_extreme(op, call.input(), Folding(call, call.input()));
  };
}

/// `max` and `min`: of two tensors, of all elements, or along an axis and with positions.
Converter max_or_min(Op reduction, Op position) {
  return [=](AtenCall& call) -> Values {
    const Value x = call.input();
    if (call.has("other")) return {binary(combiner_of(reduction), x, call.value("other"))};
    const Folding folding(call, x);
    return {extreme(reduction, x, folding), position_of_extreme(position, x, folding)};
  };
}

Converter all_or_any(Op op) {
  return [op](AtenCall& call) {
    const Value x = call.input();
    Folding folding(call, x);
    if (call.is_list("dim") && call.integers("dim").empty()) folding.axes.clear();
    return cast(folding(op, truth(x)), x.dtype() == DType::u8 ? DType::u8 : DType::boolean);
  };
}

Converter spread_of(bool takes_root) {
  return [takes_root](AtenCall& call) -> Values {
    const DType dtype = call.input().dtype();
    const Value x = widen(call.input());
    const Folding folding(call, x);
    const Value correction = call.value("correction", int64_t{call.flag("unbiased", true)});
    const Value count = size(x.graph(), count_along(x, folding.axes));
    const Value squares = where(eq(count, 0), 0, Moments(x, folding.axes).variance * count);
    const Value variance = squares / max(count - correction, 0);
    return {cast(folding.shaped(takes_root ? sqrt(variance) : variance), dtype),
            cast(folding.shaped(mean(x, folding.axes)), dtype)};
  };
}

Value log_sum_exp(AtenCall& call) {
  const Value x = widen_to_float(call.input());
  const Folding folding(call, x);
  const Value highest = reduce(Op::reduce_max, x, folding.axes);
  const Value shift = where(eq(abs(highest), HUGE_VAL), 0, highest);
  const Value result = folding.shaped(log(sum(exp(x - shift), folding.axes)) + shift);
  return is_half(call.input().dtype()) ? cast(result, call.input().dtype()) : result;
}

Value norm_of(Value x, double order, const Folding& folding) {
  if (std::isinf(order))
    return extreme(order > 0 ? Op::reduce_max : Op::reduce_min, abs(x), folding);
  if (order == 0) return folding(Op::reduce_sum, cast(ne(x, 0), x.dtype()));
  if (order == 1) return folding(Op::reduce_sum, abs(x));
  if (order == 2) return sqrt(folding(Op::reduce_sum, x * x));
  return pow(folding(Op::reduce_sum, pow(abs(x), order)), 1 / order);
}

Value vector_norm(AtenCall& call) {
  return in_dtype(call, [&](Value x) {
    return cast(norm_of(widen(x), call.real("ord", 2), Folding(call, x)), x.dtype());
  });
}

Value distances(AtenCall& call, Value differences) {
  Folding last(call, differences);
  last.axes = {differences.rank() - 1};
  const double order = call.real("p", 2);
  // No distance is negative, so 0 is the largest of none.
  if (std::isinf(order)) return max(last(Op::reduce_max, abs(differences)), 0);
  return norm_of(differences, order, last);
}

Value cdist(AtenCall& call) {
  call.ignore({"compute_mode"});
  return distances(call, unsqueeze(call.input(), -2) - unsqueeze(call.value("x2"), -3));
}

Value pdist(AtenCall& call) {
  const Value x = call.input();
  const Value all = distances(call, unsqueeze(x, 1) - unsqueeze(x, 0));
  // The pairs above the diagonal, row by row. The others land in a spare place at the end.
  const Expr rows = x.shape()[0];
  const Expr pairs = sym::floor_div(rows * (rows - 1), 2);
  const Value i = positions(all, 0);
  const Value j = positions(all, 1);
  const Value place = i * size(x.graph(), rows) - div_trunc(i * (i + 1), 2) + j - i - 1;
  return spread(all, where(lt(i, j), place, size(x.graph(), pairs)), {pairs});
}

Value sum_to_size(AtenCall& call) {
  const Value x = call.input();
  const Shape wanted = call.sizes("size");
  const int64_t extra = x.rank() - std::ssize(wanted);
  if (extra < 0) fail("cannot sum {} to [{}]", x.type(), join(wanted));
  Axes axes = first_axes(extra);
  for (int64_t axis = extra; axis < x.rank(); ++axis) {
    if (wanted[axis - extra] == 1 && x.shape()[axis] != 1) {
      axes.push_back(axis);
    } else {
      require(x, x.shape()[axis], sym::Relation::equal, wanted[axis - extra],
              strformat("cannot sum {} to [{}]", x.type(), join(wanted)));
    }
  }
  return axes.empty() ? x : reshape(sum(x, axes), wanted);
}

}  // namespace

Converters reduction_converters() {
  return {
      {"_cdist_forward", cdist},
      {"_pdist_forward", pdist},
      {"all", all_or_any(Op::reduce_min)},
      {"amax", extremes(Op::reduce_max)},
      {"amin", extremes(Op::reduce_min)},
      {"any", all_or_any(Op::reduce_max)},
      {"argmax", positions_of_extremes(Op::argmax)},
      {"argmin", positions_of_extremes(Op::argmin)},
      {"cumprod", scan(Op::cumprod)},
      {"cumsum", scan(Op::cumsum)},
      {"linalg_vector_norm", vector_norm},
      {"logsumexp", log_sum_exp},
      {"max", max_or_min(Op::reduce_max, Op::argmax)},
      {"mean", accumulation(Op::mean)},
      {"min", max_or_min(Op::reduce_min, Op::argmin)},
      {"prod", accumulation(Op::reduce_prod)},
      {"std", spread_of(true)},
      {"std_mean", spread_of(true)},
      {"sum", accumulation(Op::reduce_sum)},
      {"sum_to_size", sum_to_size},
      {"var", spread_of(false)},
      {"var_mean", spread_of(false)},
  };
}

}  // namespace supple::aten

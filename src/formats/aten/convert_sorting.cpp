// ATen's ops that sort, or that follow from a sort.
#include "formats/aten/call.h"

namespace supple::aten {
namespace {

using namespace ops;

/// The first `count` elements in sorted order, and their positions.
Values sorted(Value x, int64_t axis, std::optional<Expr> count, bool descending) {
  const Value rows = at_least_vector(x);
  const Value order =
      apply(Op::argsort, {rows},
            {.axis = axis, .size = count.value_or(rows.shape()[axis]), .descending = descending});
  Values results = {take_along(rows, axis, order), order};
  for (Value& result : results) result = x.rank() == 0 ? reshape(result, {}) : result;
  return results;
}

Values sort(AtenCall& call) {
  call.ignore({"stable"});
  return sorted(call.input(), call.axis(call.input(), -1), {}, call.flag("descending"));
}

Values top(AtenCall& call) {
  call.ignore({"sorted"});
  return sorted(call.input(), call.axis(call.input(), -1), call.size("k"),
                call.flag("largest", true));
}

/// The runs of equal elements: the value of each, the run of each element, and each one's length.
Values runs_of(Value x) {
  const Expr length = x.shape()[0];
  const Expr pairs = sym::max(length - 1, 0);
  const Value changes = ne(slice(x, 0, 1, pairs), slice(x, 0, 0, pairs));
  const Value starts = reshape(pad(changes, 0, length - pairs, 0, literal(x.graph(), 1)), {length});
  const Value run = apply(Op::cumsum, {starts}) - 1;
  const Value firsts = true_positions(starts);
  return {take(x, 0, firsts), run, spread(full(run, {length}, 1), run, firsts.shape())};
}

Converter unique(bool sorts) {
  return [sorts](AtenCall& call) -> Values {
    call.ignore({"sorted"});
    const Value x = call.input();
    const Values in_order = sorts ? sorted(flatten(x), 0, {}, false) : Values{flatten(x)};
    const Values runs = runs_of(in_order[0]);
    const Value run = sorts ? apply(Op::scatter, {runs[1], runs[1], in_order[1]}) : runs[1];
    const Value none = full(run, {0}, 0);
    const bool counts = call.flag("return_counts");
    return {runs[0], call.flag("return_inverse") ? reshape(run, x.shape()) : none,
            counts ? runs[2] : none};
  };
}

}  // namespace

Converters sorting_converters() {
  return {
      {"_unique2", unique(true)},
      {"argsort", [](AtenCall& c) { return sort(c)[1]; }},
      {"sort", sort},
      {"topk", top},
      {"unique_consecutive", unique(false)},
  };
}

}  // namespace supple::aten

// ATen's embeddings, and the loss that picks by class, with their backwards.
#include <cmath>

#include "formats/aten/call.h"
#include "ops/known_values.h"
#include "sym/context.h"

namespace supple::aten {
namespace {

using namespace ops;

Value embedding(AtenCall& call) {
  call.ignore({"padding_idx", "scale_grad_by_freq", "sparse"});
  return take(call.input(), 0, call.value("indices"));
}

Value embedding_backward(AtenCall& call) {
  const Value indices = call.value("indices");
  const Expr rows = call.size("num_weights");
  Value gradient = widen(call.input());
  if (call.flag("scale_grad_by_freq")) {
    const Value counts = spread(full(gradient, indices.shape(), 1), indices, {rows});
    gradient = gradient / unsqueeze(take(counts, 0, indices), -1);
  }
  if (const Expr padding = call.size("padding_idx"); padding != -1)
    gradient = where(unsqueeze(eq(indices, size(call.graph(), padding)), -1), 0, gradient);
  const Value zeros = full(gradient, {rows, size_along(gradient, -1)}, 0);
  return cast(apply(Op::scatter_add, {zeros, gradient, indices}), call.input().dtype());
}

/// How many indices each bag has, if the offsets are plainly even steps through all of them.
std::optional<Expr> even_bag_length(Value offsets, Expr bags, Expr count) {
  const Expr bag = offsets.graph().sizes().index(0, bags);
  const std::optional<Expr> start =
      offsets.rank() == 1 && bag != 0 ? known_integer(offsets, {bag}) : std::nullopt;
  const std::optional<Expr> length = start ? sym::exact_quotient(*start, bag) : std::nullopt;
  return length && *length * bags == count ? length : std::nullopt;
}

/// The results after the first are what the backward needs.
Values embedding_bag(AtenCall& call) {
  enum Mode : std::uint8_t { total, average, highest };
  call.ignore({"scale_grad_by_freq", "sparse"});
  const Value table = call.input();
  const Value indices = call.value("indices");
  const Value offsets = call.value("offsets");
  const int64_t mode = call.integer("mode", total);
  if (indices.rank() != 1) throw Unsupported{"its indices are no vector"};
  const Expr count = indices.shape()[0];
  const Expr bags = size_along(offsets, 0) - (call.flag("include_last_offset") ? 1 : 0);
  // Each offset starts the next bag. Padding, and what follows the last offset, go to a spare one.
  const Value starts =
      spread(full(cast(offsets, DType::i64), offsets.shape(), 1), offsets, {count});
  const Value bag = apply(Op::cumsum, {starts}) - 1;
  const Value target =
      where(eq(indices, call.value("padding_idx", -1)), size(call.graph(), bags), bag);
  Value rows = widen(take(table, 0, indices));
  if (const Value weights = call.optional("per_sample_weights"))
    rows = rows * unsqueeze(weights, 1);

  const auto gathered = [&](Op op, Value updates, Number start) {
    const Value blank = full(updates, {bags + 1, size_along(table, 1)}, start);
    return apply(op, {blank, updates, target});
  };
  const Value sizes = spread(full(bag, {count}, 1), target, {bags});
  const Value is_empty = unsqueeze(eq(sizes, 0), 1);
  const Value folded = gathered(mode == highest ? Op::scatter_max : Op::scatter_add, rows,
                                mode == highest ? -HUGE_VAL : 0);
  Value result = where(is_empty, 0, slice(folded, 0, 0, bags));
  if (mode == average) result = result / unsqueeze(max(sizes, 1), 1);
  Values results = {cast(result, table.dtype()), bag, sizes, sizes};
  // Even bags are a plain reduction, which fuses with the gather.
  const std::optional<Expr> length = even_bag_length(offsets, bags, count);
  if (length && call.size("padding_idx", -1) == -1) {
    const Value grouped = reshape(rows, {bags, *length, size_along(table, 1)});
    const Op op = std::array{Op::reduce_sum, Op::mean, Op::reduce_max}.at(mode);
    const Value even = apply(op, {grouped}, {.axes = {1}});
    results[0] = cast(where(eq(size(call.graph(), *length), 0), 0, even), table.dtype());
  }
  if (mode == highest) {
    const Value wins = eq(rows, take(folded, 0, target));
    const Value first =
        gathered(Op::scatter_min, where(wins, positions(rows, 0), size(call.graph(), count)),
                 sym::Range::highest);
    const Value padded = pad(indices, 0, 0, 1, literal(call.graph(), 0));
    results[3] = take(padded, 0, min(slice(first, 0, 0, bags), size(call.graph(), count)));
  }
  // PyTorch leaves some of them empty, or longer, when nothing will read them.
  for (size_t i = 1; i < std::min(results.size(), call.node().results.size()); ++i) {
    const Expr wanted = call.recorded_shape(i).at(0);
    results[i] =
        cast(pad(results[i], 0, 0, wanted - results[i].shape()[0], literal(call.graph(), 0)),
             promote(indices.dtype(), offsets.dtype()));
  }
  return results;
}

enum Reduction : std::uint8_t { none, mean_of, sum_of };

/// The classes of a negative log-likelihood, and the weight of each target.
struct Targets {
  Targets(AtenCall& call, Value scores) : axis(scores.rank() > 1 ? 1 : 0) {
    Value given = cast(call.value("target"), DType::i64);
    if (scores.rank() == 1) given = reshape(given, {});
    counts = ne(given, call.value("ignore_index", -100));
    classes = where(counts, given, 0);
    const Value by_class = call.optional("weight");
    weights = by_class ? where(counts, widen(take(by_class, 0, classes)), 0)
                       : cast(counts, computed_in(scores.dtype()));
  }

  int64_t axis;
  Value counts;
  Value classes;
  Value weights;
};

Values nll_loss(AtenCall& call) {
  const Value scores = call.input();
  const Targets targets(call, scores);
  const Value picked =
      take_along(widen(scores), targets.axis, unsqueeze(targets.classes, targets.axis));
  Value loss = where(targets.counts, -select(picked, targets.axis, 0) * targets.weights, 0);
  Value total = reshape(sum(targets.weights, first_axes(loss.rank())), {});
  const int64_t reduction = call.integer("reduction", mean_of);
  if (reduction != none) loss = reshape(sum(loss, first_axes(loss.rank())), {});
  if (reduction == mean_of) loss = loss / total;
  if (reduction == none && scores.rank() > 1) total = full(total, {}, 0);
  return {cast(loss, scores.dtype()), cast(total, scores.dtype())};
}

Value nll_loss_backward(AtenCall& call) {
  const Value scores = call.value("self");
  const Targets targets(call, scores);
  Value gradient = widen(call.input());
  const Value total = widen(call.value("total_weight"));
  if (call.integer("reduction") == mean_of) gradient = gradient / total;
  const Value each = unsqueeze(where(targets.counts, -gradient * targets.weights, 0), targets.axis);
  const Value is_target =
      eq(positions(scores, targets.axis), unsqueeze(targets.classes, targets.axis));
  return cast(where(is_target, each, 0), scores.dtype());
}

}  // namespace

Converters embedding_converters() {
  return {
      {"_embedding_bag", embedding_bag},
      {"_embedding_bag_forward_only", embedding_bag},
      {"embedding", embedding},
      {"embedding_bag", embedding_bag},
      {"embedding_dense_backward", embedding_backward},
      {"nll_loss2d_backward", nll_loss_backward},
      {"nll_loss2d_forward", nll_loss},
      {"nll_loss_backward", nll_loss_backward},
      {"nll_loss_forward", nll_loss},
  };
}

}  // namespace supple::aten

#include "passes/padding/live_positions.h"

#include <algorithm>
#include <cmath>

#include "ops/math.h"
#include "passes/padding/attention_masks.h"

namespace supple::padding {
namespace {

using namespace ops;

/// What is needed for a hidden key to have a weight of exactly 0.
struct Margins {
  double fill;   ///< Its mask adds at most this.
  double entry;  ///< The numbers that go into the first layer are smaller than this.
};

constexpr Margins for_bounded_scores = {mildest_fill, 1e6};
constexpr Margins for_any_scores = {-9e8, 1e3};

Value any_along(Value flags, Axes axes) { return reduce(Op::reduce_max, flags, std::move(axes)); }

class LiveFinder {
 public:
  LiveFinder(const Graph& graph, const Demand& demand, const GraphCopier& copier,
             const std::vector<bool>& is_copied)
      : demand_(demand),
        copier_(copier),
        space_(demand.space),
        margins_(demand.has_bounded_scores ? for_bounded_scores : for_any_scores),
        graph_(copier[graph.inputs()[0].value].graph()) {
    needed_ = broadcast(constant(graph_, tensor_of(0, DType::boolean)), space_.shape());
    is_spoilt_ = broadcast(constant(graph_, tensor_of(0, DType::boolean)), {space_.sequences, 1});
    for (const Sink& sink : demand.sinks) {
      graph_.set_origin(sink.reader->origin);
      if (sink.reader->op == Op::attention) {
        add_attention(*sink.reader);
      } else {
        needed_ = needed_ | read_by(sink);
      }
    }
    for (const Node& node : graph.nodes()) {
      if (!demand.packed[node.position]) continue;
      graph_.set_origin(node.origin);
      if (node.op == Op::attention) add_attention(node);
      for (size_t i = 0; i < node.operands.size(); ++i) {
        if (node.operands[i] && is_copied[node.operands[i].node().position])
          add_entry(node.operands[i], demand.packed[node.position]->operands[i]);
      }
    }
  }

  Value finish() {
    for (const Value is_blind : blind_queries_)
      is_spoilt_ = is_spoilt_ | any_along(is_blind & needed_, {1});
    return needed_ | is_spoilt_;
  }

 private:
  void add_attention(const Node& attention) {
    const bool is_packed = demand_.is_packed(attention);
    const auto is_alike = [&](const Node* other) {
      return have_same_masks(attention, *other) && demand_.is_packed(*other) == is_packed;
    };
    if (std::ranges::any_of(attentions_, is_alike)) return;
    attentions_.push_back(&attention);
    Values operands(3);
    for (const Value mask : std::span(attention.operands).subspan(3))
      operands.push_back(copier_[mask]);
    const MaskPeaks peaks(attention, operands, space_);
    needed_ = needed_ | logical_not(le(peaks.of_keys, margins_.fill));
    const Value is_blind = lt(peaks.of_queries, margins_.fill / 8);
    if (is_packed) blind_queries_.push_back(is_blind);
    // A row of NaN spreads to its whole sequence in the next layer, from behind any mask.
    const Attributes& at = attention.attributes;
    Value spoils = logical_not(lt(peaks.of_queries, HUGE_VAL));
    if (!at.zero_masked && !at.zero_nan) spoils = spoils | eq(peaks.of_queries, -HUGE_VAL);
    is_spoilt_ = is_spoilt_ | any_along(is_packed ? spoils : spoils | is_blind, {1});
  }

  void add_entry(Value entry, const TokenOperand& operand) {
    if (operand.axes.empty() || !is_float(entry.dtype()) || std::ranges::count(entries_, entry) > 0)
      return;
    entries_.push_back(entry);
    const Value is_wild = logical_not(lt(abs(widen(copier_[entry])), margins_.entry));
    is_spoilt_ = is_spoilt_ | any_along(in_any_feature(is_wild, operand.shape, operand.axes), {1});
  }

  /// For each token of a value of this shape, whether any flag that broadcasts against it holds.
  [[nodiscard]] Value in_any_feature(Value flags, const Shape& shape, const TokenAxes& axes) const {
    flags = reshape(flags, joined({Shape(shape.size() - flags.rank(), 1), flags.shape()}));
    for (const Digit& digit : axes) {
      const Expr wanted = shape[digit.axis];
      Shape spread = flags.shape();
      const Expr given = std::exchange(spread[digit.axis], wanted);
      if (given != 1 && given != wanted) {
        // Either may turn out to be 1. If it is the value's size, all the flags concern one token.
        spread[digit.axis] = sym::broadcast(given, wanted);
        const Value is_repeated = ne(size(graph_, spread[digit.axis]), size(graph_, wanted));
        flags = broadcast(flags, spread) | is_repeated;
        flags = pad(flags, digit.axis, 0, wanted - spread[digit.axis], full(flags, {}, 1));
        spread[digit.axis] = wanted;
        flags = reshape(flags, spread);
      }
      flags = broadcast(flags, spread);
    }
    return reshape(any_along(TokenGrid(flags.shape(), axes).from(flags), {0, 1, 4}),
                   space_.shape());
  }

  [[nodiscard]] Value read_by(const Sink& sink) const {
    const Node& reader = *sink.reader;
    const auto in_tokens = [&](Value flags) {
      return in_any_feature(flags, reader.operands[sink.operand].shape(), sink.axes);
    };
    if (reader.op == Op::where) {
      const Value condition = truth(copier_[reader.operands[0]]);
      return in_tokens(sink.operand == 1 ? condition : logical_not(condition));
    }
    if (reader.op == Op::slice || reader.op == Op::gather) return picked_by(sink);
    const Value counts = truth(copier_[reader.operands[1 - sink.operand]]);
    return in_tokens(reader.op == Op::matmul ? transpose(counts) : counts);
  }

  /// It gives the reader each token's number in place of the token, and sees which come out.
  [[nodiscard]] Value picked_by(const Sink& sink) const {
    const Node& reader = *sink.reader;
    const Shape& shape = reader.operands[0].shape();
    const Expr count = space_.sequences * space_.length;
    Shape tokens_only(shape.size(), 1);
    for (const Digit& digit : sink.axes) tokens_only[digit.axis] = shape[digit.axis];
    const Value numbers =
        TokenGrid(tokens_only, sink.axes)
            .back(reshape(iota(graph_, count), {1, 1, space_.sequences, space_.length, 1}));
    Shape indexed = tokens_only;
    std::copy_n(shape.begin() + reader.attributes.axis, reader.operands.size() - 1,
                indexed.begin() + reader.attributes.axis);
    Values operands = {broadcast(numbers, indexed)};
    for (const Value index : std::span(reader.operands).subspan(1))
      operands.push_back(copier_[index]);
    const Value picked = apply(reader.op, std::move(operands), reader.attributes);
    const Value flags =
        apply(Op::scatter, {full(needed_, {count}, 0), full(needed_, {}, 1), picked});
    return reshape(flags, space_.shape());
  }

  const Demand& demand_;
  const GraphCopier& copier_;
  TokenSpace space_;
  Margins margins_;
  Graph& graph_;
  Value needed_;          ///< [sequences, length]
  Value is_spoilt_;       ///< [sequences, 1]
  Values blind_queries_;  ///< Each is [sequences, length].
  std::vector<const Node*> attentions_;
  Values entries_;
};

}  // namespace

Value live_positions(const Graph& graph, const Demand& demand, const GraphCopier& copier,
                     const std::vector<bool>& is_copied) {
  return LiveFinder(graph, demand, copier, is_copied).finish();
}

}  // namespace supple::padding

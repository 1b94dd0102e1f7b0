// From a group of nodes to its dataflow.
#include <algorithm>
#include <map>
#include <tuple>

#include "fusion/dataflow.h"
#include "fusion/reads.h"
#include "ir/constant.h"
#include "ir/promotion.h"
#include "sym/context.h"
#include "sym/prove.h"

namespace supple {
namespace {

using Kind = Statement::Kind;
using Guard = std::optional<Register>;

class GroupLowerer {
 public:
  GroupLowerer(const Group& group, const Storage& storage, int64_t first_variable)
      : group_(group), storage_(storage) {
    flow_.sizes = &group.root.graph().sizes();
    flow_.next_variable = first_variable;
    flow_.extent = element_count(shorten_each(group.shape));
    flow_.inner = group.inner;
    std::ranges::copy_if(group.index, std::back_inserter(flow_.outer), [&](Expr variable) {
      return variable != 0 && std::ranges::count(group.inner, variable) == 0;
    });
    flow_.buffers = {group.root};
    const DType dtype = group.root.dtype();
    Index place = group.index;
    Register result = 0;
    if (group.piece) {
      flow_.nodes.push_back(&group.root.node());
      result = convert(read(group.piece, group.piece_index(), {}), dtype);
      Expr& along = place[group.root.attributes().axis];
      along = along + group.start;
    } else {
      result = compute(group.root, group.index, {});
    }
    emit({.kind = Kind::store,
          .dtype = dtype,
          .operands = {result},
          .expr = storage.offset(group.root, place)});
    put_in_order(flow_.nodes);
  }

  Dataflow take() { return std::move(flow_); }

 private:
  Register emit(Statement statement) {
    statement.result = static_cast<Register>(flow_.statements.size());
    return flow_.statements.emplace_back(std::move(statement)).result;
  }

  Register constant(Number number, DType dtype) {
    if (is_half(dtype)) return convert(constant(supple::convert(number, dtype), DType::f32), dtype);
    return emit({.kind = Kind::constant, .dtype = dtype, .number = supple::convert(number, dtype)});
  }

  Register integer(Expr value) {
    return emit({.kind = Kind::index, .dtype = DType::i64, .expr = value});
  }

  Register apply(Op op, DType dtype, std::vector<Register> operands) {
    return emit({.kind = Kind::apply, .dtype = dtype, .op = op, .operands = std::move(operands)});
  }

  Register convert(Register value, DType to) {
    const Statement& source = flow_.statements[value];
    const DType from = source.dtype;
    if (from == to) return value;
    if (source.kind == Kind::constant && !is_half(to)) return constant(source.number, to);
    if (from != DType::f32 && to != DType::f32 && (is_half(from) || is_half(to))) {
      value = convert(value, DType::f32);
    }
    return apply(Op::cast, to, {value});
  }

  /// Rounded to `dtype`, and then widened to the dtype that arithmetic on it uses.
  Register widened(Register value, DType dtype) {
    return convert(convert(value, dtype), computed_in(dtype));
  }

  int add_failure(const Node& node, std::optional<Expr> limit) {
    flow_.failures.push_back({place_of(node), limit});
    return static_cast<int>(flow_.failures.size() - 1);
  }

  Register read(Value value, const Index& index, Guard guard) {
    const auto key = std::tuple(value.node().position, index, guard);
    if (const auto known = known_.find(key); known != known_.end()) return known->second;
    const Register result =
        storage_.is_stored(value) ? load(value, index, guard) : compute(value, index, guard);
    return known_[key] = result;
  }

  Register load(Value value, const Index& index, Guard guard) {
    if (const std::optional<Number> number = single_number(value))
      return constant(*number, value.dtype());
    if (std::ranges::count(value.shape(), 0) > 0) return constant(int64_t{0}, value.dtype());
    return emit({.kind = Kind::load,
                 .dtype = value.dtype(),
                 .guard = guard,
                 .expr = storage_.offset(value, index),
                 .buffer = flow_.buffer_of(value)});
  }

  Register compute(Value value, const Index& index, Guard guard) {
    const Node& node = value.node();
    flow_.nodes.push_back(&node);
    if (has_trait(node.op, trait::view))
      return read(node.operands[0], operand_index(node, 0, index), guard);
    if (has_trait(node.op, trait::elementwise)) return elementwise(node, index, guard);
    if (has_trait(node.op, trait::reduction)) return reduce(node, index, guard);
    switch (node.op) {
      case Op::size: return integer(node.attributes.size);
      case Op::iota: return integer(index[0]);
      case Op::sizes: return integer(pick(node.attributes.shape, index[0]));
      case Op::gather: return gather(node, index, guard);
      default: SUPPLE_ASSERT(node.op == Op::cat || node.op == Op::pad);
    }
    return piecewise(node, index, guard);
  }

  static Expr pick(const Shape& sizes, Expr position) {
    Expr result = sizes.empty() ? 0 : sizes[0];
    for (int64_t i = 1; i < std::ssize(sizes); ++i)
      result = sym::select(position - i + 1, sizes[i], result);
    return result;
  }

  Register elementwise(const Node& node, const Index& index, Guard guard) {
    const DType dtype = node.types[0].dtype;
    std::vector<Register> operands;
    for (const Read& operand : reads_of(node, index)) {
      const Register value = read(operand.operand, operand.index, guard);
      if (has_trait(node.op, trait::converts) || node.op == Op::copy) return convert(value, dtype);
      operands.push_back(widened(value, operand_dtype(node, operands.size())));
    }
    const Register result = apply(node.op, computed_in(dtype), std::move(operands));
    if (has_trait(node.op, trait::divides) && is_integer(dtype)) {
      flow_.statements[result].guard = guard;
      flow_.statements[result].failure = add_failure(node, std::nullopt);
    }
    return convert(result, dtype);
  }

  Register reduce(const Node& node, const Index& index, Guard guard) {
    const DType dtype = node.types[0].dtype;
    const Register element =
        read(node.operands[0], reduced_index(node, index, group_.inner), guard);
    if (reduced_sizes(node).empty()) return convert(element, dtype);
    const Register total = emit({.kind = Kind::reduce,
                                 .dtype = computed_in(dtype),
                                 .op = combiner_of(node.op),
                                 .operands = {widened(element, dtype)}});
    return convert(total, dtype);
  }

  Guard both(Guard a, Guard b) {
    if (!a || !b) return a ? a : b;
    return apply(Op::bit_and, DType::boolean, {*a, *b});
  }

  /// A cat or a pad: each piece is read under its own guard, and the one that holds is selected.
  Register piecewise(const Node& node, const Index& index, Guard guard) {
    const DType dtype = node.types[0].dtype;
    const std::vector<Read> pieces = reads_of(node, index);
    std::optional<Register> result;
    for (const Read& piece : pieces | std::views::reverse) {
      Guard inside;
      for (const Expr condition : piece.conditions) {
        inside = both(inside, apply(Op::le, DType::boolean, {integer(0), integer(condition)}));
      }
      const Register value = widened(read(piece.operand, piece.index, both(guard, inside)), dtype);
      result = result && inside ? apply(Op::where, computed_in(dtype), {*inside, value, *result})
                                : value;
    }
    return result ? convert(*result, dtype) : constant(int64_t{0}, dtype);
  }

  Register gather(const Node& node, const Index& index, Guard guard) {
    const Value table = node.operands[0];
    std::vector<Expr> picks;
    std::vector<Register> checks;
    for (const Read& operand : reads_of(node, index)) {
      const Expr limit = table.shape()[node.attributes.axis + picks.size()];
      const Register given = convert(read(operand.operand, operand.index, guard), DType::i64);
      const Statement& source = flow_.statements[given];
      const Expr known =
          source.kind == Kind::constant ? std::get<int64_t>(source.number) : source.expr;
      if ((source.kind == Kind::index || source.kind == Kind::constant) &&
          sym::provably_at_most(0, known) && sym::provably_less(known, limit)) {
        picks.push_back(known);
        continue;
      }
      picks.push_back(flow_.new_variable(limit));
      checks.push_back(emit({.kind = Kind::check_index,
                             .dtype = DType::i64,
                             .operands = {given},
                             .guard = guard,
                             .expr = limit,
                             .variable = picks.back(),
                             .failure = add_failure(node, limit),
                             .wrap = node.attributes.wrap}));
    }
    // The element waits for the checks, as its offset may not mention their variables.
    checks.insert(checks.begin(), read(table, table_index(node, index, picks), guard));
    return checks.size() == 1 ? checks[0] : apply(Op::copy, table.dtype(), std::move(checks));
  }

  const Group& group_;
  const Storage& storage_;
  Dataflow flow_;
  std::map<std::tuple<size_t, Index, Guard>, Register> known_;
};

}  // namespace

Dataflow lower_group(const Group& group, const Storage& storage, int64_t first_variable) {
  return GroupLowerer(group, storage, first_variable).take();
}

}  // namespace supple

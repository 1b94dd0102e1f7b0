// ONNX's ops that hold graphs.
#include <algorithm>
#include <exception>

#include "formats/onnx/call.h"
#include "ir/infer.h"
#include "ops/indexing.h"
#include "ops/known_values.h"
#include "sym/context.h"
#include "sym/prove.h"

namespace supple::onnx {
namespace {

using namespace ops;
using Data = std::vector<Datum>;

constexpr int64_t max_unrolled_turns = 4096;

Values tensors_in(std::span<const Datum> data) {
  Values values;
  for (const Datum& datum : data) values.push_back(datum.tensor());
  return values;
}

/// The one element of an integer or bool tensor, if it follows from sizes.
std::optional<Expr> known_number(Value value) { return known_integer(reshape(value, {}), {}); }

constexpr std::string_view branch_doubt = "its branches cannot both be part of one graph";

/// An `if` with one real branch, which `region` holds. The other fails the last guess's check.
/// `outer_symbols` is how many symbols there were before the region.
Values one_sided_branch(OnnxCall& call, Value is_taken, RegionBuilder& region,
                        const Values& results, int64_t outer_symbols) {
  RegionBuilder refusal = region.sibling();
  const Expr taken = read_size(cast(refusal[is_taken], DType::i64));
  call.scope().session().guesser.check_last({sym::Relation::equal, taken, 1}, refusal.graph(),
                                            call.scope().place(), std::string(branch_doubt));
  const auto is_inner = [&](Expr symbol) { return symbol.node().number >= outer_symbols; };
  Values stand_ins;
  for (const Value result : results) {
    Shape shape = result.shape();
    for (Expr& size : shape) {
      if (std::ranges::any_of(sym::symbols_in(size), is_inner)) size = 0;
    }
    stand_ins.push_back(
        broadcast(constant(refusal.graph(), tensor_of(int64_t{0}, result.dtype())), shape));
  }
  return region.branch(is_taken, results, refusal, stand_ins);
}

Data branch(OnnxCall& call) {
  Scope& scope = call.scope();
  const std::array graphs = {&call.subgraph("else_branch"), &call.subgraph("then_branch")};
  const Value condition = truth(reshape(call.input(0), {}));
  const std::optional<Expr> known = known_number(condition);
  if (known && known->is_constant()) return scope.inline_graph(*graphs[*known != 0], {});
  const int64_t outer_symbols = call.graph().sizes().symbol_count();
  // A branch on a size often makes sense only for the sizes that take it.
  std::array<std::exception_ptr, 2> errors;
  const auto build = [&](bool way, RegionBuilder& region) {
    try {
      return tensors_in(scope.inline_graph(*graphs[way], {}, &region));
    } catch (const Error& error) {
      rethrow_if_internal(error);
      if (!known || scope.avoids_guesses()) throw;
      errors[way] = std::current_exception();
      return Values();
    }
  };
  RegionBuilder taken(call.graph());
  const Values first = build(true, taken);
  RegionBuilder other = taken.sibling();
  const Values second = build(false, other);
  const bool are_built = !errors[0] && !errors[1];
  if (are_built && (first.size() != second.size() || scope.avoids_guesses() ||
                    std::ranges::equal(first, second, {}, &Value::rank, &Value::rank)))
    return Results(taken.branch(condition, first, other, second)).items;
  if (!known) {
    return Results(
               scope.session().guesser.choose(true, true)
                   ? one_sided_branch(call, condition, taken, first, outer_symbols)
                   : one_sided_branch(call, logical_not(condition), other, second, outer_symbols))
        .items;
  }
  // Exporters squeeze an axis if it is 1, so the usual way is that of large sizes.
  CallSizes large;
  for (const Expr symbol : sym::symbols_in(*known)) large[symbol.node().name] = 64;
  const bool way = scope.guess({.yes = {sym::Relation::equal, *known, 1},
                                .no = {sym::Relation::equal, *known, 0},
                                .usual = size_in_call(*known, large) != 0},
                               std::string(branch_doubt));
  if (errors[way]) std::rethrow_exception(errors[way]);
  return scope.inline_graph(*graphs[way], {});
}

/// Gives the condition, the next carried values, and then the items.
using Body = FunctionRef<Values(LoopBuilder&)>;
using Finish =
    FunctionRef<Values(LoopBuilder&, Value goes_on, const Values& next, const Values& items)>;

/// While it lives, the session's notes are those of this loop.
class EnteredLoop {
 public:
  EnteredLoop(Session& session, const GraphProto& body) : session_(session), outer_(session.loop) {
    std::unique_ptr<LoopNotes>& notes =
        outer_ != nullptr ? outer_->inner[{&body, outer_->uses[&body]++}] : outermost_;
    if (!notes) notes = std::make_unique<LoopNotes>();
    session.loop = notes.get();
  }
  EnteredLoop(const EnteredLoop&) = delete;
  EnteredLoop& operator=(const EnteredLoop&) = delete;
  ~EnteredLoop() { session_.loop = outer_; }

 private:
  Session& session_;
  LoopNotes* outer_;
  std::unique_ptr<LoopNotes> outermost_;
};

/// Builds the body until each size that it changes has a symbol of its own.
Values build_loop(OnnxCall& call, const Values& starts, Body body, Finish finish) {
  Graph& graph = call.graph();
  const EnteredLoop entered(call.scope().session(), call.subgraph("body"));
  LoopNotes& notes = *call.scope().session().loop;
  std::vector<Type> types;
  for (const Value start : starts) types.push_back(start.type());
  for (const auto& [i, axis] : notes.changing) {
    if (i < starts.size() && axis < starts[i].rank()) types[i].shape[axis] = graph.new_symbol();
  }
  for (;;) {
    notes.uses.clear();
    LoopBuilder loop(graph, starts, types);
    const Values made = body(loop);
    if (made.size() <= starts.size())
      fail("its body returns too few values for the {} that it carries", starts.size());
    bool is_settled = true;
    for (size_t i = 0; i < starts.size(); ++i) {
      const Value next = made[1 + i];
      if (next.rank() != starts[i].rank())
        fail("its body turns {} into {}, of another rank", starts[i].type(), next.type());
      for (int64_t axis = 0; axis < next.rank(); ++axis) {
        Expr& size = types[i].shape[axis];
        if (size != starts[i].shape()[axis] || sym::provably_equal(size, next.shape()[axis]))
          continue;
        size = graph.new_symbol();
        notes.changing.emplace_back(i, axis);
        is_settled = false;
      }
    }
    const auto items = made.begin() + 1 + std::ssize(starts);
    if (is_settled) return finish(loop, made[0], {made.begin() + 1, items}, {items, made.end()});
  }
}

/// A loop that carries a sequence is unrolled, so its turns must be the same in every call.
Data unrolled_loop(OnnxCall& call, const GraphProto& body, Value count, Value condition) {
  Data state(call.data().begin() + 2, call.data().end());
  const size_t carried = state.size();
  std::vector<Values> items;
  const auto constant_in = [](Value value) {
    const std::optional<Expr> known = known_number(value);
    if (!known || !known->is_constant())
      fail("it carries a sequence, so its number of turns must be the same in every call");
    return known->constant();
  };
  for (int64_t turn = 0; turn < constant_in(count) && constant_in(condition) != 0; ++turn) {
    if (turn == max_unrolled_turns) fail("it carries a sequence for more than {} turns", turn);
    state.insert(state.begin(), {constant(call.graph(), tensor_of(turn, DType::i64)), condition});
    const Data made = call.scope().inline_graph(body, state);
    if (made.size() <= carried) fail("its body returns only {} values", made.size());
    if (call.optional_input(1)) condition = made[0].tensor();
    state.assign(made.begin() + 1, made.begin() + 1 + static_cast<int64_t>(carried));
    items.resize(made.size() - 1 - carried);
    for (size_t i = 0; i < items.size(); ++i) items[i].push_back(made[1 + carried + i].tensor());
  }
  for (const Values& pieces : items) state.emplace_back(stack(pieces, 0));
  return state;
}

Data loop(OnnxCall& call) {
  if (call.data().size() < 2) fail("it needs a count and a condition, though both may be empty");
  Graph& graph = call.graph();
  const GraphProto& body = call.subgraph("body");
  const auto given_or = [&](size_t position, Tensor fallback) {
    const Value given = call.optional_input(position);
    return given ? cast(reshape(given, {}), fallback.dtype())
                 : constant(graph, std::move(fallback));
  };
  const Value count = given_or(0, tensor_of(sym::Range::highest, DType::i64));
  const Value condition = given_or(1, tensor_of(int64_t{1}, DType::boolean));
  const auto carried = std::span(call.data()).subspan(2);
  if (std::ranges::any_of(carried, &Datum::is_sequence))
    return unrolled_loop(call, body, count, condition);
  const auto turn = [&](LoopBuilder& builder) {
    const Value yes = constant(builder.graph(), tensor_of(int64_t{1}, DType::boolean));
    Data arguments = {builder.iteration(), yes};
    arguments.insert(arguments.end(), builder.carried().begin(), builder.carried().end());
    Values made = tensors_in(call.scope().inline_graph(body, arguments, &builder));
    // With no condition as an input, the body's is ignored.
    if (!made.empty()) made[0] = call.optional_input(1) ? truth(reshape(made[0], {})) : yes;
    return made;
  };
  const auto finish = [&](LoopBuilder& builder, Value goes_on, const Values& next,
                          const Values& items) {
    const Value turns = where(condition, count, 0);
    const std::optional<Expr> known = call.optional_input(0) ? known_number(turns) : std::nullopt;
    if (known && known_number(goes_on) == Expr(1))
      return builder.repeat(sym::max(*known, 0), next, items);
    return builder.repeat_while(turns, goes_on, next, items);
  };
  return Results(build_loop(call, tensors_in(carried), turn, finish)).items;
}

/// The form of opset 8, whose inputs all start with a batch axis. One loop goes through the rows in
/// turn, and takes up each row's own state at its first step.
Values batched_scan(OnnxCall& call) {
  if (call.data().empty() || call.optional_input(0))
    fail("in opset 8 its first input, the lengths of its rows, must be left out");
  const Values inputs = tensors_in(std::span(call.data()).subspan(1));
  const int64_t carried = std::ssize(inputs) - call.count("num_scan_inputs");
  if (carried < 0) fail("it has only {} inputs", inputs.size());
  if (inputs[carried].rank() < 2) fail("it cannot scan {}", inputs[carried].type());
  const Expr rows = inputs[carried].shape()[0];
  const Expr steps = inputs[carried].shape()[1];
  const Axes directions = call.integers("directions").value_or(Axes());
  const auto after_axes = [](Value x, size_t count) {
    return std::span(x.shape()).subspan(std::min(count, x.shape().size()));
  };
  Values firsts;
  Values starts;
  for (const Value x : std::span(inputs).first(carried)) {
    firsts.push_back(expect_shape(x, joined({Shape{rows}, after_axes(x, 1)}), "a state"));
    starts.push_back(full(x, joined({after_axes(x, 1)}), 0));
  }
  Values scanned;
  for (Value x : std::span(inputs).subspan(carried)) {
    x = expect_shape(x, joined({Shape{rows, steps}, after_axes(x, 2)}), "a scanned input");
    if (scanned.size() < directions.size() && directions[scanned.size()] != 0) x = flip(x, 1);
    scanned.push_back(reshape(x, joined({Shape{rows * steps}, after_axes(x, 2)})));
  }
  const auto turn = [&](LoopBuilder& builder) {
    const Value length = builder[cast(size(call.graph(), steps), DType::i64)];
    const Value row = div_trunc(builder.iteration(), length);
    const Value is_first = eq(row * length, builder.iteration());
    Data arguments;
    for (const Value x : firsts)
      arguments.emplace_back(
          where(is_first, take(builder[x], 0, row), builder.carried()[arguments.size()]));
    for (const Value x : scanned) arguments.emplace_back(take(builder[x], 0, builder.iteration()));
    const Values made =
        tensors_in(call.scope().inline_graph(call.subgraph("body"), arguments, &builder));
    if (std::ssize(made) < carried) fail("its body returns only {} values", made.size());
    Values all = {Value()};
    all.insert(all.end(), made.begin(), made.begin() + carried);
    all.insert(all.end(), made.begin(), made.end());
    return all;
  };
  Values results =
      build_loop(call, starts, turn,
                 [&](LoopBuilder& builder, Value, const Values& next, const Values& items) {
                   return builder.repeat(rows * steps, next, items);
                 });
  results.erase(results.begin(), results.begin() + carried);
  for (Value& y : results) y = reshape(y, joined({Shape{rows, steps}, after_axes(y, 1)}));
  for (int64_t i = 0; i < carried; ++i)
    results[i] = select(cat({unsqueeze(firsts[i], 1), results[i]}, 1), 1, steps);
  return results;
}

Values scan(OnnxCall& call) {
  if (call.opset() < 9) return batched_scan(call);
  const GraphProto& body = call.subgraph("body");
  const Values inputs = tensors_in(call.data());
  const int64_t carried = std::ssize(inputs) - call.count("num_scan_inputs");
  if (carried < 0) fail("it has only {} inputs", inputs.size());
  const auto setting = [&](std::string_view name, size_t position) {
    const Axes given = call.integers(name).value_or(Axes());
    return position < given.size() ? given[position] : 0;
  };
  // With no scanned output, these are empty.
  call.attribute("scan_output_axes");
  call.attribute("scan_output_directions");
  Values scanned;
  for (const Value given : std::span(inputs).subspan(carried)) {
    Value x = move_axis(given, setting("scan_input_axes", scanned.size()), 0);
    if (setting("scan_input_directions", scanned.size()) != 0) x = flip(x, 0);
    Shape shape = x.shape();
    if (!scanned.empty()) shape[0] = scanned[0].shape()[0];
    scanned.push_back(expect_shape(x, shape, "a scanned input"));
  }
  const auto turn = [&](LoopBuilder& builder) {
    Data arguments(builder.carried().begin(), builder.carried().end());
    for (const Value x : scanned) arguments.emplace_back(take(builder[x], 0, builder.iteration()));
    Values made = tensors_in(call.scope().inline_graph(body, arguments, &builder));
    made.insert(made.begin(), Value());
    return made;
  };
  Values results =
      build_loop(call, {inputs.begin(), inputs.begin() + carried}, turn,
                 [&](LoopBuilder& builder, Value, const Values& next, const Values& items) {
                   return builder.repeat(scanned[0].shape()[0], next, items);
                 });
  for (size_t i = 0; i + carried < results.size(); ++i) {
    Value& y = results[carried + i];
    if (setting("scan_output_directions", i) != 0) y = flip(y, 0);
    y = move_axis(y, 0, setting("scan_output_axes", i));
  }
  return results;
}

Data sequence_map(OnnxCall& call) {
  const GraphProto& body = call.subgraph("body");
  if (call.data().empty()) fail("it needs a sequence");
  const size_t length = call.data()[0].sequence().size();
  std::vector<Values> results(body.outputs.size());
  for (size_t position = 0; position < length; ++position) {
    Data arguments = call.data();
    for (Datum& argument : arguments) {
      if (!argument.is_sequence()) continue;
      const Values items = argument.sequence();
      if (items.size() != length) fail("its sequences have {} and {} items", length, items.size());
      argument = items[position];
    }
    const Values made = tensors_in(call.scope().inline_graph(body, arguments));
    for (size_t i = 0; i < made.size(); ++i) results[i].push_back(made[i]);
  }
  return Data(results.begin(), results.end());
}

}  // namespace

Converters control_flow_converters() {
  return {{"If", branch}, {"Loop", loop}, {"Scan", scan}, {"SequenceMap", sequence_map}};
}

}  // namespace supple::onnx

#include "loops/schedule.h"

#include <algorithm>
#include <deque>
#include <map>
#include <numeric>
#include <set>

#include "base/memory.h"
#include "ir/arithmetic.h"
#include "runtime/kernel_abi.h"
#include "sym/context.h"

namespace supple {
namespace {

using Kind = Statement::Kind;
using Statements = std::vector<Statement>;

/// An f32 accumulator is accurate enough for this many terms in each lane.
constexpr int64_t max_unblocked_terms = 128;
constexpr int64_t fewest_lanes = 8;
constexpr int64_t costly_op_work = 12;
/// Work that all rows repeat moves to the prologue if it is more than this, for each element.
constexpr int64_t max_repeated_work = 3;

bool is_contiguous(const std::optional<Expr>& stride) {
  return stride && stride->range().low >= 0 && stride->range().high <= 1;
}

/// How many memory accesses run contiguously along `variable`, less those that jump along it.
int contiguity(const Dataflow& flow, Expr variable) {
  int score = 0;
  std::vector<bool> varies;
  Shape picks;  // The indices that are read from data, and vary with it.
  for (const Statement& statement : flow.statements) {
    const auto is_in_offset = [&](Expr part) { return sym::contains(statement.expr, part); };
    const bool is_gathered = std::ranges::any_of(picks, is_in_offset);
    varies.push_back(
        is_gathered || is_in_offset(variable) ||
        std::ranges::any_of(statement.operands, [&](Register r) { return varies[r]; }));
    if (statement.kind == Kind::check_index && varies.back()) picks.push_back(statement.variable);
    if (statement.kind != Kind::load || !varies.back()) continue;
    score += !is_gathered && is_contiguous(sym::coefficient(statement.expr, variable)) ? 1 : -1;
  }
  return score;
}

int lane_multiple(Expr length) {
  int64_t multiple = column_alignment;
  if (length.is_constant()) return static_cast<int>(std::gcd(multiple, length.constant()));
  for (const sym::Term& term : length.node().terms) multiple = std::gcd(multiple, term.coefficient);
  return length.kind() == sym::Kind::sum ? static_cast<int>(multiple) : 1;
}

class Scheduler {
 public:
  Scheduler(const Dataflow& flow, Lanes lanes, Keep keep)
      : flow_(flow), along_rows_(lanes == Lanes::along_rows), keep_(keep) {
    kernel_.row_variables = flow.outer;
    if (along_rows_) {
      lane_variables_ = flow.inner;
    } else if (!flow.outer.empty()) {
      column_ = flow.outer.back();
      lane_variables_ = {column_};
      kernel_.row_variables.pop_back();
      kernel_.columns = sym::extent_of(column_);
    }
    for (const Statement& statement : flow.statements) analyse(statement);
    add_prologue();
    add_body();
    describe();
  }

  Kernel take() { return std::move(kernel_); }

 private:
  struct Facts {
    std::vector<Register> needs;  ///< Operands, the guard, and the checks that bind its variables.
    bool on_rows = false;
    bool on_column = false;
    bool on_inner = false;
    int pass = 0;      ///< How many loops over the inner variables must have ended before it.
    int64_t work = 0;  ///< Its own and that of all it needs, as far as that varies with the lanes.
  };

  [[nodiscard]] bool is_on_lanes(const Facts& facts) const {
    return along_rows_ ? facts.on_inner : facts.on_column;
  }

  [[nodiscard]] int64_t work_of(const Statement& statement) const {
    const bool is_strided =
        statement.is_access() && !lane_variables_.empty() &&
        !is_contiguous(sym::coefficient(statement.expr, lane_variables_.back()));
    if (is_strided || has_trait(statement.op, trait::costly)) return costly_op_work;
    return statement.kind == Kind::constant ? 0 : 1;
  }

  void analyse(const Statement& statement) {
    Facts facts{statement.operands};
    if (statement.guard) facts.needs.push_back(*statement.guard);
    sym::for_each_atom(statement.expr, [&](Expr atom) {
      if (const auto binder = binders_.find(atom); binder != binders_.end())
        facts.needs.push_back(binder->second);
      facts.on_rows |= std::ranges::count(kernel_.row_variables, atom) > 0;
      facts.on_column |= atom == column_;
      facts.on_inner |= std::ranges::count(flow_.inner, atom) > 0;
    });
    for (const Register needed : facts.needs) {
      const Facts& other = facts_[needed];
      facts.on_rows |= other.on_rows;
      facts.on_column |= other.on_column;
      facts.on_inner |= other.on_inner;
      facts.pass = std::max(facts.pass, other.pass);
      facts.work = std::min(facts.work + other.work, 2 * costly_op_work);
    }
    if (is_on_lanes(facts)) facts.work += work_of(statement);
    if (statement.kind == Kind::reduce)
      facts = {facts.needs, true, column_ != 0, false, facts.pass + 1};
    if (statement.kind == Kind::check_index) binders_[statement.variable] = statement.result;
    facts_.push_back(std::move(facts));
  }

  /// A nest of loops over `variables`, of which the last has the lanes if it is `vectorized`.
  [[nodiscard]] Statement nest(const Shape& variables, bool vectorized, Statements body,
                               bool blocked = false) const {
    const bool over_columns = variables.back() == column_;
    // With no rows, a call may be given any part of the columns.
    const bool is_whole = vectorized && !(over_columns && kernel_.row_variables.empty());
    Statement loop{.kind = Kind::loop,
                   .variable = variables.back(),
                   .vectorized = vectorized,
                   .over_columns = over_columns,
                   .lane_multiple = is_whole ? lane_multiple(sym::extent_of(variables.back())) : 1,
                   .blocked = blocked,
                   .body = std::move(body)};
    for (const Expr variable : variables | std::views::reverse | std::views::drop(1))
      loop = {.kind = Kind::loop, .variable = variable, .body = {std::move(loop)}};
    return loop;
  }

  /// Sets aside scratch for one value in each lane, and gives the store or the load of it.
  Statement scratch_access(Kind kind, Register value) {
    const DType dtype = flow_.statements[value].dtype;
    const auto [kept, is_new] = kept_at_.try_emplace(value);
    if (is_new) {
      const int64_t width = size_of(dtype);
      kept->second = sym::floor_div(kernel_.scratch_bytes, width) + position_of(lane_variables_);
      kernel_.scratch_bytes =
          kernel_.scratch_bytes +
          sym::ceil_div(volume(lane_variables_) * width, buffer_alignment) * buffer_alignment;
    }
    Statement access{.kind = kind, .dtype = dtype, .expr = kept->second, .buffer = scratch_buffer};
    if (kind == Kind::load) access.result = value;
    if (kind == Kind::store) access.operands = {value};
    return access;
  }

  /// Finds the values that vary with the lanes alone, and that the rows would each compute again.
  void add_prologue() {
    if (kernel_.row_variables.empty() || keep_ != Keep::computed) return;
    const auto is_shared = [&](const Facts& facts) {
      return !facts.on_rows && is_on_lanes(facts) && (along_rows_ || !facts.on_inner);
    };
    for (const Statement& statement : flow_.statements) {
      if (is_shared(facts_[statement.result]) && statement.kind != Kind::store) continue;
      for (const Register needed : facts_[statement.result].needs) {
        const Kind kind = flow_.statements[needed].kind;
        if (is_shared(facts_[needed]) && facts_[needed].work > max_repeated_work &&
            kind != Kind::check_index)
          hoisted_.insert(needed);
      }
    }
    if (hoisted_.empty()) return;
    Statements body;
    const std::vector<bool> is_needed = needed_by(hoisted_, {});
    for (const Statement& statement : flow_.statements) {
      if (is_needed[statement.result])
        (is_on_lanes(facts_[statement.result]) ? body : kernel_.prologue).push_back(statement);
    }
    for (const Register value : hoisted_) body.push_back(scratch_access(Kind::store, value));
    kernel_.prologue.push_back(nest(lane_variables_, true, std::move(body)));
  }

  /// Marks `roots` and all that they need, but not what only those in `given` need.
  [[nodiscard]] std::vector<bool> needed_by(const std::set<Register>& roots,
                                            const std::set<Register>& given) const {
    std::vector<bool> is_needed(facts_.size());
    for (Register value = static_cast<Register>(facts_.size()) - 1; value >= 0; --value) {
      if (roots.contains(value)) is_needed[value] = true;
      if (!is_needed[value] || given.contains(value)) continue;
      for (const Register needed : facts_[value].needs) is_needed[needed] = true;
    }
    return is_needed;
  }

  void add_body() {
    std::set<Register> stores;
    int last_pass = 0;
    for (const Statement& statement : flow_.statements) {
      if (statement.kind == Kind::store) stores.insert(statement.result);
      last_pass = std::max(last_pass, facts_[statement.result].pass);
    }
    const std::vector<bool> is_needed = needed_by(stores, hoisted_);
    // Inner loops are filled in first, as a later one may ask an earlier one to keep a value.
    std::deque<Statements> passes;
    for (int pass = 0; pass <= last_pass; ++pass) fill_pass(pass, passes.emplace_back());

    Statements columns;
    Statements& level = column_ != 0 ? columns : kernel_.body;
    for (int pass = 0; pass <= last_pass; ++pass) {
      bool blocked = false;
      for (const Statement& statement : flow_.statements) {
        const Facts& facts = facts_[statement.result];
        if (statement.kind == Kind::reduce && facts.pass == pass + 1) {
          level.push_back(start_of(statement));
          blocked = blocked || level.back().blocked;
        }
        if (facts.pass != pass || facts.on_inner || !is_needed[statement.result]) continue;
        (facts.on_column ? columns : kernel_.body).push_back(outside_loops(statement));
      }
      if (!passes[pass].empty())
        level.push_back(nest(flow_.inner, along_rows_, std::move(passes[pass]), blocked));
    }
    if (column_ != 0) kernel_.body.push_back(nest({column_}, true, std::move(columns)));
  }

  [[nodiscard]] Register accumulator_of(const Statement& reduce) const {
    return static_cast<Register>(flow_.statements.size()) + reduce.result;
  }

  [[nodiscard]] Statement start_of(const Statement& reduce) const {
    const int64_t short_length = max_unblocked_terms * (along_rows_ ? fewest_lanes : 1);
    return {.kind = Kind::start_reduction,
            .result = accumulator_of(reduce),
            .dtype = reduce.dtype,
            .op = reduce.op,
            .number = identity_of(reduce.op, reduce.dtype),
            .blocked = reduce.op == Op::add && reduce.dtype == DType::f32 &&
                       volume(flow_.inner).range().high > short_length};
  }

  Statement outside_loops(const Statement& statement) {
    if (hoisted_.contains(statement.result)) return scratch_access(Kind::load, statement.result);
    if (statement.kind != Kind::reduce) return statement;
    return {.kind = Kind::finish_reduction,
            .result = statement.result,
            .dtype = statement.dtype,
            .operands = {accumulator_of(statement)},
            .vectorized = along_rows_};
  }

  /// The body of the loop over the inner variables that runs once `pass` others have ended.
  void fill_pass(int pass, Statements& body) {
    std::set<Register> present;
    for (const Statement& statement : flow_.statements) {
      const Facts& facts = facts_[statement.result];
      if (statement.kind == Kind::reduce && facts.pass == pass + 1) {
        provide(statement.operands[0], body, present);
        body.push_back({.kind = Kind::accumulate,
                        .operands = {accumulator_of(statement), statement.operands[0]}});
      } else if (statement.kind == Kind::store && facts.pass == pass) {
        provide(statement.result, body, present);
      }
    }
  }

  void provide(Register wanted, Statements& body, std::set<Register>& present) {
    if (!facts_[wanted].on_inner || !present.insert(wanted).second) return;
    const Statement& statement = flow_.statements[wanted];
    const bool is_worth_keeping = statement.kind == Kind::load
                                      ? keep_ == Keep::rows
                                      : statement.kind == Kind::apply && keep_ != Keep::nothing;
    const bool is_kept = along_rows_ && is_worth_keeping && !hoisted_.contains(wanted) &&
                         !computed_in_.emplace(wanted, &body).second;
    if (is_kept && !kept_at_.contains(wanted))
      computed_in_.at(wanted)->push_back(scratch_access(Kind::store, wanted));
    if (is_kept || hoisted_.contains(wanted)) {
      body.push_back(scratch_access(Kind::load, wanted));
      return;
    }
    for (const Register needed : facts_[wanted].needs) provide(needed, body, present);
    body.push_back(statement);
  }

  void note_sizes(Expr expr) {
    for (const Expr symbol : sym::symbols_in(expr)) {
      if (std::ranges::count(kernel_.sizes, symbol) == 0) kernel_.sizes.push_back(symbol);
    }
  }

  /// Fills in the lane strides, the arguments and the estimate of work.
  void describe() {
    int64_t work = 0;
    for (const Expr variable : kernel_.row_variables | std::views::drop(1))
      note_sizes(sym::extent_of(variable));
    const auto visit = [&](Statement& statement) {
      note_sizes(statement.expr);
      if (statement.kind == Kind::loop && !statement.over_columns)
        note_sizes(sym::extent_of(statement.variable));
      if (statement.is_access() && !lane_variables_.empty())
        statement.lane_stride = sym::coefficient(statement.expr, lane_variables_.back());
      work += work_of(statement);
    };
    for_each_statement(kernel_.prologue, visit);
    work = 0;
    for_each_statement(kernel_.body, visit);
    kernel_.buffer_count = static_cast<int>(flow_.buffers.size());
    kernel_.rows = volume(kernel_.row_variables);
    kernel_.cell_work = in_first_row(volume(flow_.inner)) * work;
  }

  const Dataflow& flow_;
  Kernel kernel_;
  bool along_rows_;
  Keep keep_;
  Shape lane_variables_;      ///< The inner ones or the column; the last has the lanes.
  Expr column_;               ///< 0 if there is none.
  std::vector<Facts> facts_;  ///< By position in the dataflow.
  std::map<Expr, Register> binders_;
  std::set<Register> hoisted_;  ///< Computed in the prologue.
  std::map<Register, Statements*> computed_in_;
  std::map<Register, Expr> kept_at_;
};

}  // namespace

Lanes preferred_lanes(const Dataflow& flow) {
  const bool is_along =
      !flow.inner.empty() && (flow.outer.empty() || contiguity(flow, flow.inner.back()) >=
                                                        contiguity(flow, flow.outer.back()));
  return is_along ? Lanes::along_rows : Lanes::across_rows;
}

Kernel schedule(const Dataflow& flow, Lanes lanes, Keep keep) {
  return Scheduler(flow, lanes, keep).take();
}

}  // namespace supple

#include "fusion/schedule.h"

#include <algorithm>
#include <deque>
#include <map>
#include <set>

#include "base/memory.h"
#include "ir/arithmetic.h"
#include "sym/context.h"

namespace supple {
namespace {

using Kind = Statement::Kind;
using Statements = std::vector<Statement>;

/// An f32 accumulator is accurate enough for this many terms in each lane.
constexpr int64_t max_unblocked_terms = 128;
constexpr int64_t fewest_lanes = 8;
constexpr int64_t costly_op_work = 12;

Expr volume(const std::vector<Expr>& variables) {
  Expr product = 1;
  for (const Expr variable : variables) product = product * sym::extent_of(variable);
  return product;
}

/// How many memory accesses run contiguously along `variable`, less those that jump along it.
int contiguity(const Dataflow& flow, Expr variable) {
  int score = 0;
  for (const Statement& statement : flow.statements) {
    if (statement.kind != Kind::load) continue;
    const std::optional<Expr> stride = sym::coefficient(statement.expr, variable);
    if (stride != 0)
      score += stride && stride->range().low >= 0 && stride->range().high == 1 ? 1 : -1;
  }
  return score;
}

class Scheduler {
 public:
  explicit Scheduler(const Dataflow& flow) : flow_(flow) {
    kernel_.row_variables = flow.outer;
    along_rows_ = !flow.inner.empty() &&
                  (flow.outer.empty() ||
                   contiguity(flow, flow.inner.back()) >= contiguity(flow, flow.outer.back()));
    if (along_rows_) {
      lane_variable_ = flow.inner.back();
    } else if (!flow.outer.empty()) {
      lane_variable_ = column_ = flow.outer.back();
      kernel_.row_variables.pop_back();
      kernel_.columns = sym::extent_of(column_);
    }
    for (const Statement& statement : flow.statements) analyse(statement);
    place_statements();
    describe();
  }

  Kernel take() { return std::move(kernel_); }

 private:
  struct Facts {
    std::vector<Register> needs;  ///< Operands, the guard, and the checks that bind its variables.
    bool on_column = false;
    bool on_inner = false;
  };

  void analyse(const Statement& statement) {
    Facts facts{statement.operands};
    if (statement.guard) facts.needs.push_back(*statement.guard);
    sym::for_each_atom(statement.expr, [&](Expr atom) {
      if (const auto binder = binders_.find(atom); binder != binders_.end())
        facts.needs.push_back(binder->second);
      facts.on_column |= atom == column_;
      facts.on_inner |= std::ranges::count(flow_.inner, atom) > 0;
    });
    for (const Register needed : facts.needs) {
      facts.on_column |= facts_[needed].on_column;
      facts.on_inner |= facts_[needed].on_inner;
    }
    if (statement.kind == Kind::reduce) facts = {facts.needs, column_ != 0, false};
    if (statement.kind == Kind::check_index) binders_[statement.variable] = statement.result;
    facts_.push_back(std::move(facts));
  }

  void place_statements() {
    // Inner loops are filled in last, as a later one may ask an earlier one to keep a value.
    Statements columns;
    for (size_t position = 0; position < flow_.statements.size(); ++position) {
      const Statement& statement = flow_.statements[position];
      const Facts& facts = facts_[position];
      Statements& level = facts.on_column ? columns : kernel_.body;
      if (statement.kind == Kind::reduce) {
        add_reduction(statement, level);
      } else if (!facts.on_inner) {
        level.push_back(statement);
      } else if (statement.kind == Kind::store) {
        add_inner_loop(statement, facts.needs, false, level);
      }
    }
    if (column_ != 0) {
      kernel_.body.push_back({.kind = Kind::loop,
                              .variable = column_,
                              .vectorized = true,
                              .over_columns = true,
                              .body = std::move(columns)});
    }
    auto next_body = inner_bodies_.begin();
    for_each_statement(kernel_.body, [&](Statement& statement) {
      if (statement.kind == Kind::loop && !flow_.inner.empty() &&
          statement.variable == flow_.inner.back()) {
        statement.body = std::move(*next_body++);
      }
    });
  }

  void add_reduction(const Statement& reduce, Statements& level) {
    const Register accumulator = new_register();
    const int64_t short_length = max_unblocked_terms * (along_rows_ ? fewest_lanes : 1);
    const bool blocked = reduce.op == Op::add && reduce.dtype == DType::f32 &&
                         volume(flow_.inner).range().high > short_length;
    level.push_back({.kind = Kind::start_reduction,
                     .result = accumulator,
                     .dtype = reduce.dtype,
                     .op = reduce.op,
                     .number = identity_of(reduce.op, reduce.dtype),
                     .blocked = blocked});
    add_inner_loop({.kind = Kind::accumulate, .operands = {accumulator, reduce.operands[0]}},
                   reduce.operands, blocked, level);
    level.push_back({.kind = Kind::finish_reduction,
                     .result = reduce.result,
                     .dtype = reduce.dtype,
                     .operands = {accumulator},
                     .vectorized = along_rows_});
  }

  /// Adds a nest over the inner variables that computes `needs` and then runs `last`.
  void add_inner_loop(Statement last, const std::vector<Register>& needs, bool blocked,
                      Statements& level) {
    Statements& body = inner_bodies_.emplace_back();
    std::set<Register> present;
    for (const Register needed : needs) provide(needed, body, present);
    body.push_back(std::move(last));
    Statement nest{.kind = Kind::loop,
                   .variable = flow_.inner.back(),
                   .vectorized = along_rows_,
                   .blocked = blocked};
    for (const Expr variable : flow_.inner | std::views::reverse | std::views::drop(1)) {
      nest = {.kind = Kind::loop, .variable = variable, .body = {std::move(nest)}};
    }
    level.push_back(std::move(nest));
  }

  void provide(Register wanted, Statements& body, std::set<Register>& present) {
    if (!facts_[wanted].on_inner || !present.insert(wanted).second) return;
    const Statement& statement = flow_.statements[wanted];
    if (along_rows_ && statement.kind == Kind::apply &&
        !computed_in_.emplace(wanted, &body).second) {
      body.push_back({.kind = Kind::load,
                      .result = wanted,
                      .dtype = statement.dtype,
                      .expr = keep(statement),
                      .buffer = scratch_buffer});
      return;
    }
    for (const Register needed : facts_[wanted].needs) provide(needed, body, present);
    body.push_back(statement);
  }

  /// Has the loop that first computed `statement` write it to scratch, and returns the offset.
  Expr keep(const Statement& statement) {
    const auto [kept, is_new] = kept_at_.try_emplace(statement.result);
    if (!is_new) return kept->second;
    Shape extents;
    for (const Expr variable : flow_.inner) extents.push_back(sym::extent_of(variable));
    const int64_t width = size_of(statement.dtype);
    kept->second = sym::floor_div(kernel_.scratch_bytes, width) + flatten(flow_.inner, extents);
    kernel_.scratch_bytes =
        kernel_.scratch_bytes +
        sym::ceil_div(volume(flow_.inner) * width, buffer_alignment) * buffer_alignment;
    computed_in_.at(statement.result)
        ->push_back({.kind = Kind::store,
                     .dtype = statement.dtype,
                     .operands = {statement.result},
                     .expr = kept->second,
                     .buffer = scratch_buffer});
    return kept->second;
  }

  Register new_register() {
    return static_cast<Register>(flow_.statements.size() + inner_bodies_.size());
  }

  void note_sizes(Expr expr) {
    sym::for_each_atom(expr, [&](Expr atom) {
      if (atom.kind() == sym::Kind::index) note_sizes(sym::extent_of(atom));
      if (atom.kind() == sym::Kind::symbol && std::ranges::count(kernel_.sizes, atom) == 0) {
        kernel_.sizes.push_back(atom);
      }
    });
  }

  /// Fills in the lane strides, the arguments and the estimate of work.
  void describe() {
    int64_t work = 0;
    for (const Expr variable : kernel_.row_variables) note_sizes(variable);
    for_each_statement(kernel_.body, [&](Statement& statement) {
      note_sizes(statement.expr);
      note_sizes(statement.variable);
      const bool is_access = statement.kind == Kind::load || statement.kind == Kind::store;
      if (is_access && lane_variable_ != 0)
        statement.lane_stride = sym::coefficient(statement.expr, lane_variable_);
      if (statement.kind != Kind::constant)
        work += has_trait(statement.op, trait::costly) ? costly_op_work : 1;
    });
    kernel_.buffer_count = static_cast<int>(flow_.buffers.size());
    kernel_.rows = volume(kernel_.row_variables);
    kernel_.cell_work = volume(flow_.inner) * work;
  }

  const Dataflow& flow_;
  Kernel kernel_;
  bool along_rows_ = false;
  Expr lane_variable_;  ///< 0 if there is none, as is the next.
  Expr column_;
  std::vector<Facts> facts_;  ///< By position in the dataflow.
  std::map<Expr, Register> binders_;
  std::deque<Statements> inner_bodies_;
  std::map<Register, Statements*> computed_in_;
  std::map<Register, Expr> kept_at_;
};

}  // namespace

Kernel schedule(const Dataflow& flow) { return Scheduler(flow).take(); }

}  // namespace supple

#include "plan/chains.h"

#include <algorithm>
#include <numeric>
#include <unordered_map>
#include <unordered_set>

#include "sym/context.h"
#include "sym/prove.h"

namespace supple {
namespace {

/// All of a chain's buffers are alive together.
constexpr size_t max_tasks = 24;
constexpr int64_t min_constant_rows = 16;

/// Whether each value of `leading` touches only its own equal share of the buffer.
bool stays_in_share(Expr offset, Expr leading, Value buffer) {
  const std::optional<Expr> step = sym::coefficient(offset, leading);
  if (!step || std::ranges::any_of(buffer.shape(), sym::is_long) ||
      *step * sym::extent_of(leading) != element_count(buffer.shape()))
    return false;
  const Expr rest = offset - *step * leading;
  return sym::provably_at_most(0, rest) && sym::provably_less(rest, *step);
}

/// The extent of a kernel's outermost loop; 1 if it cannot be cut there.
Expr rows_of(const Dataflow& flow) {
  return flow.outer.empty() || flow.is_tiled ? 1 : sym::extent_of(flow.outer[0]);
}

/// The first axis of a call's result that is not 1, or else the last.
size_t leading_axis(const library::CallDraft& call) {
  const Shape& shape = call.result.shape;
  return std::find_if(shape.begin(), shape.end() - 1, [](Expr size) { return size != 1; }) -
         shape.begin();
}

Expr rows_of(const Task& task) {
  if (task.library == nullptr) return task.flow ? rows_of(*task.flow) : 1;
  if (!task.call.has_independent_rows) return 1;
  const size_t axis = leading_axis(task.call);
  if (axis + 1 == task.call.result.shape.size()) return 1;
  const Expr rows = shortened(task.call.result.shape[axis]);
  // The epilogue's rows are the product's, so its shares are too, if it can be cut as finely.
  return !task.flow || sym::exact_quotient(rows_of(*task.flow), rows) ? rows : 1;
}

/// Whether a share of the task's rows may touch more than its own share of the buffer. The task
/// must have rows to cut.
bool scatters(const Task& task, Value buffer) {
  const auto strays = [&](const Statement& statement) {
    return statement.is_access() && task.flow->buffers[statement.buffer] == buffer &&
           !stays_in_share(statement.expr, task.flow->outer[0], buffer);
  };
  if (task.flow && std::ranges::any_of(task.flow->statements, strays)) return true;
  return std::ranges::any_of(task.call.operands, [&](const library::StridedView& operand) {
    if (operand.base != buffer) return false;
    const size_t axis = leading_axis(task.call);
    const Index index = variables_for(task.result.graph().sizes(), operand.shape);
    Expr offset = operand.offset;
    for (size_t i = 0; i < index.size(); ++i) offset = offset + index[i] * operand.strides[i];
    const bool has_axis =
        &operand == task.call.operands.data() || axis + 2 < task.call.result.shape.size();
    return !has_axis || !stays_in_share(offset, index[axis], buffer);
  });
}

/// A size that divides both.
Expr common_factor(Expr a, Expr b) {
  if (a == 0 || b == 0) return 1;
  if (sym::exact_quotient(a, b)) return b;
  if (sym::exact_quotient(b, a)) return a;
  if (a.is_constant() && b.is_constant()) return std::gcd(a.constant(), b.constant());
  Expr common = 1;
  for (const Expr symbol : sym::symbols_in(a)) {
    if (sym::exact_quotient(a, symbol) && sym::exact_quotient(b, symbol)) common = common * symbol;
  }
  return common;
}

/// What is known of a chain as it grows.
class Links {
 public:
  void add(const Task& task) {
    rows_ = rows_ ? common_factor(*rows_, rows_of(task)) : rows_of(task);
    can_cut_ = can_cut_ && rows_->range().high >= min_constant_rows;
    // Proofs about offsets take most of the time, so only what one task hands another is examined.
    for (const Value value : task.reads()) {
      const auto [first, last] = writers_.equal_range(value);
      can_cut_ = can_cut_ && (first == last || !scatters(task, value)) &&
                 std::none_of(first, last,
                              [&](const auto& entry) { return scatters(*entry.second, value); });
    }
    for (const Value value : task.writes()) writers_.emplace(value, &task);
  }

  [[nodiscard]] std::optional<Expr> rows() const { return can_cut_ ? rows_ : std::nullopt; }

 private:
  std::optional<Expr> rows_;
  bool can_cut_ = true;
  std::unordered_multimap<Value, const Task*> writers_;
};

/// How many tasks at the front write pieces of one value, with none reading another's result.
size_t count_pieces(std::span<const Task> tasks) {
  std::unordered_set<Value> written;
  size_t count = 0;
  for (const Task& task : tasks) {
    if (count > 0 && (task.result != tasks[0].result || task.library != nullptr)) break;
    if (std::ranges::any_of(task.reads(), [&](Value value) { return written.contains(value); }))
      break;
    std::ranges::copy(task.writes(), std::inserter(written, written.end()));
    ++count;
  }
  return count;
}

/// Finds the runs of library calls that `try_bands` takes.
class BandFinder {
 public:
  BandFinder(std::span<const Task> tasks, const Storage& storage) : storage_(storage) {
    for (const Task& task : tasks) {
      for (const Value value : task.reads()) ++readers_[value];
    }
  }

  /// How many tasks at the front make such a run; 0 if none do.
  [[nodiscard]] size_t count(std::span<const Task> tasks) const {
    using Role = library::BandRole;
    const bool can_lead =
        tasks[0].call.band_role == Role::first || tasks[0].call.band_role == Role::pointwise;
    const size_t middle = tasks.size() > 1 && can_lead && feeds(tasks[0], tasks[1]) ? 1 : 0;
    if (tasks[middle].call.band_role != Role::windowed) return 0;
    const bool projects = middle + 1 < tasks.size() &&
                          tasks[middle + 1].call.band_role == Role::pointwise &&
                          feeds(tasks[middle], tasks[middle + 1]);
    return projects ? middle + 2 : 2 * middle;
  }

 private:
  /// Whether the second's input is the first's result, which nothing else needs.
  [[nodiscard]] bool feeds(const Task& first, const Task& second) const {
    return second.call.band_role != library::BandRole::none && !first.is_transient &&
           second.library->operands[0] == first.result && first.writes() == Values{first.result} &&
           first.result.shape() == first.library->types[0].shape &&
           readers_.at(first.result) == 1 && !storage_.output_holding(first.result);
  }

  const Storage& storage_;
  std::unordered_map<Value, int> readers_;
};

}  // namespace

std::vector<Chain> make_chains(std::span<const Task> tasks, const Storage& storage) {
  const BandFinder bands(tasks, storage);
  std::vector<Chain> chains;
  Links links;
  while (!tasks.empty()) {
    if (const size_t count = bands.count(tasks); count > 0) {
      chains.push_back({.tasks = tasks.first(count), .is_banded = true});
      links.add(tasks[0]);  // It cannot be cut by rows, so nothing joins it.
      tasks = tasks.subspan(count);
      continue;
    }
    const std::span<const Task> pieces = tasks.first(count_pieces(tasks));
    tasks = tasks.subspan(pieces.size());
    for (const Task& task : pieces) links.add(task);
    if (!chains.empty() && links.rows() && chains.back().tasks.size() < max_tasks) {
      Chain& chain = chains.back();
      chain = {{chain.tasks.data(), chain.tasks.size() + pieces.size()}, links.rows()};
      continue;
    }
    links = {};
    for (const Task& task : pieces) links.add(task);
    chains.push_back({pieces, links.rows()});
  }
  return chains;
}

}  // namespace supple

#include "plan/chains.h"

#include <algorithm>
#include <numeric>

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

/// How a task walks memory.
struct Walk {
  Expr rows;  ///< The extent of its outermost loop; 1 if it cannot be cut there.
  Values
      scattered;  ///< The buffers of which a share of its rows may touch more than its own share.
};

Walk walk_of_kernel(const Dataflow& flow) {
  if (flow.outer.empty() || flow.is_tiled) return {1};
  Walk walk{sym::extent_of(flow.outer[0])};
  for (const Statement& statement : flow.statements) {
    if (statement.is_access() &&
        !stays_in_share(statement.expr, flow.outer[0], flow.buffers[statement.buffer]))
      walk.scattered.push_back(flow.buffers[statement.buffer]);
  }
  return walk;
}

Walk walk_of_call(const Task& task) {
  const Shape& shape = task.call.result.shape;
  const auto leading =
      std::find_if(shape.begin(), shape.end() - 1, [](Expr size) { return size != 1; });
  if (leading == shape.end() - 1) return {1};
  const auto axis = static_cast<size_t>(leading - shape.begin());
  Walk walk{shortened(*leading)};
  for (const library::StridedView& operand : task.call.operands) {
    const Index index = variables_for(task.result.graph().sizes(), operand.shape);
    Expr offset = operand.offset;
    for (size_t i = 0; i < index.size(); ++i) offset = offset + index[i] * operand.strides[i];
    const bool has_axis = &operand == task.call.operands.data() || axis + 2 < shape.size();
    if (!has_axis || !stays_in_share(offset, index[axis], operand.base))
      walk.scattered.push_back(operand.base);
  }
  if (!task.flow) return walk;
  // The epilogue's rows are the product's, so its shares are too, if it can be cut as finely.
  const Walk epilogue = walk_of_kernel(*task.flow);
  walk.scattered.insert(walk.scattered.end(), epilogue.scattered.begin(), epilogue.scattered.end());
  if (!sym::exact_quotient(epilogue.rows, walk.rows)) walk.rows = 1;
  return walk;
}

Walk walk_of(const Task& task) {
  if (task.library != nullptr) return task.call.has_independent_rows ? walk_of_call(task) : Walk{1};
  return task.flow ? walk_of_kernel(*task.flow) : Walk{1};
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
    const Walk walk = walk_of(task);
    rows_ = rows_ ? common_factor(*rows_, walk.rows) : walk.rows;
    const auto is_scattered = [&](Value value) {
      return std::ranges::count(walk.scattered, value) > 0;
    };
    for (const Value value : task.reads()) {
      const auto writer = is_written_in_shares_.find(value);
      if (writer == is_written_in_shares_.end()) continue;
      has_dependence_ = true;
      is_local_ = is_local_ && writer->second && !is_scattered(value);
    }
    for (const Value value : task.writes())
      is_written_in_shares_.try_emplace(value, true).first->second &= !is_scattered(value);
  }

  [[nodiscard]] std::optional<Expr> rows() const {
    const bool is_worth_cutting = rows_ && rows_->range().high >= min_constant_rows;
    return is_local_ && is_worth_cutting ? rows_ : std::nullopt;
  }

  [[nodiscard]] bool has_dependence() const { return has_dependence_; }

 private:
  std::optional<Expr> rows_;
  bool is_local_ = true;
  bool has_dependence_ = false;
  std::unordered_map<Value, bool> is_written_in_shares_;
};

/// How many tasks at the front write pieces of one value, with none reading another's result.
size_t count_pieces(std::span<const Task> tasks) {
  Links links;
  size_t count = 0;
  for (const Task& task : tasks) {
    if (count > 0 && (task.result != tasks[0].result || task.library != nullptr)) break;
    links.add(task);
    if (links.has_dependence()) break;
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

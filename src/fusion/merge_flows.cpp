#include "fusion/merge_flows.h"

#include <algorithm>
#include <bit>
#include <map>

#include "sym/context.h"

namespace supple {
namespace {

using Kind = Statement::Kind;
using Renaming = std::map<Expr, Expr>;

/// Bounds the time to compile one kernel.
constexpr size_t max_statements = 400;

Shape variables_of(const Dataflow& flow) { return joined({flow.outer, flow.inner}); }

/// Pairs each variable of `guest` with the one of `host` that takes the same step through a buffer.
std::optional<Renaming> match_by_steps(const Dataflow& host, Expr host_offset,
                                       const Dataflow& guest, Expr guest_offset) {
  Shape free = variables_of(host);
  Renaming mapping;
  for (const Expr variable : variables_of(guest)) {
    const std::optional<Expr> step = sym::coefficient(guest_offset, variable);
    const auto twin = std::ranges::find_if(free, [&](Expr other) {
      return sym::extent_of(other) == sym::extent_of(variable) &&
             sym::coefficient(host_offset, other) == step;
    });
    if (twin == free.end()) return std::nullopt;
    mapping[variable] = *twin;
    free.erase(twin);
  }
  // The guest runs once for each row, or once for each element. Reductions fold the same variables.
  const auto is_folded = [&](Expr variable) {
    return std::ranges::count(host.inner, mapping[variable]) > 0;
  };
  const bool folds_alike = guest.inner.size() == host.inner.size() &&
                           std::ranges::all_of(guest.inner, is_folded) && free.empty();
  const bool fits = guest.inner.empty() ? free.empty() || free == host.inner : folds_alike;
  return fits ? std::optional(mapping) : std::nullopt;
}

class Merger {
 public:
  explicit Merger(const Dataflow& host)
      : merged_{.sizes = host.sizes, .outer = host.outer, .inner = host.inner} {}

  /// Returns false if the flow reads an element that is stored in another step of the loops.
  bool append(const Dataflow& flow, const Renaming& mapping) {
    const auto new_name = [&](Expr variable) {
      const auto found = mapping.find(variable);
      return found == mapping.end() ? variable : found->second;
    };
    const bool renames = !mapping.empty();
    std::vector<Register> renamed;
    for (Statement statement : flow.statements) {
      if (renames) statement.expr = sym::substitute(statement.expr, new_name);
      renamed.push_back(static_cast<Register>(merged_.statements.size()));
      statement.rename(renamed);
      if (statement.is_access())
        statement.buffer = merged_.buffer_of(flow.buffers[statement.buffer]);
      if (statement.kind == Kind::load && is_stored(statement.buffer)) {
        const auto stored = stores_.find({statement.buffer, statement.expr});
        if (stored == stores_.end()) return false;
        renamed.back() = stored->second;
      } else {
        renamed.back() = add(std::move(statement));
      }
    }
    merged_.failures.insert(merged_.failures.end(), flow.failures.begin(), flow.failures.end());
    merged_.nodes.insert(merged_.nodes.end(), flow.nodes.begin(), flow.nodes.end());
    merged_.extent = merged_.extent + flow.extent;
    merged_.next_variable = std::max(merged_.next_variable, flow.next_variable);
    return true;
  }

  Dataflow take() {
    put_in_order(merged_.nodes);
    return std::move(merged_);
  }

 private:
  [[nodiscard]] bool is_stored(int buffer) const {
    return std::ranges::any_of(stores_,
                               [&](const auto& entry) { return entry.first.first == buffer; });
  }

  /// Gives the register of an earlier statement that computes the same, if there is one.
  Register add(Statement s) {
    if (s.kind == Kind::store) stores_[{s.buffer, s.expr}] = s.operands[0];
    if (s.can_fail()) s.failure += static_cast<int>(merged_.failures.size());
    if (s.kind != Kind::store && s.kind != Kind::check_index) {
      const auto bits = std::visit([](auto x) { return std::bit_cast<int64_t>(x); }, s.number);
      const auto key =
          std::tuple(s.kind, s.dtype, s.op, s.operands, s.guard, s.expr, bits, s.buffer);
      if (const auto [known, is_new] = known_.try_emplace(key, s.result); !is_new)
        return known->second;
    }
    return merged_.statements.emplace_back(std::move(s)).result;
  }

  Dataflow merged_;
  std::map<std::pair<int, Expr>, Register> stores_;
  std::map<std::tuple<Kind, DType, Op, std::vector<Register>, std::optional<Register>, Expr,
                      int64_t, int>,
           Register>
      known_;
};

}  // namespace

std::optional<Dataflow> merge_flows(const Dataflow& first, const Dataflow& second) {
  constexpr int max_tries = 4;
  if (first.statements.size() + second.statements.size() > max_statements) return std::nullopt;
  const bool first_hosts = !first.inner.empty() || second.inner.empty();
  const Dataflow& host = first_hosts ? first : second;
  const Dataflow& guest = first_hosts ? second : first;
  int tries = 0;
  for (const Statement& theirs : guest.statements) {
    // Sharing a bias or a scale saves nothing: the buffer must be one that the guest sweeps.
    const auto is_swept = [&](Expr variable) { return sym::contains(theirs.expr, variable); };
    if (!theirs.is_access() || !std::ranges::all_of(variables_of(guest), is_swept)) continue;
    for (const Statement& ours : host.statements) {
      if (!ours.is_access() || host.buffers[ours.buffer] != guest.buffers[theirs.buffer]) continue;
      const std::optional<Renaming> mapping = match_by_steps(host, ours.expr, guest, theirs.expr);
      if (!mapping) continue;
      Merger merger(host);
      if (merger.append(first, first_hosts ? Renaming() : *mapping) &&
          merger.append(second, first_hosts ? *mapping : Renaming())) {
        return merger.take();
      }
      if (++tries == max_tries) return std::nullopt;
    }
  }
  return std::nullopt;
}

}  // namespace supple

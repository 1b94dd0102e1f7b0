#include "fusion/partition.h"

#include <algorithm>
#include <set>
#include <utility>

#include "fusion/reads.h"
#include "ir/constant.h"
#include "sym/context.h"
#include "sym/prove.h"

namespace supple {
namespace {

/// Bounds the time to compile one kernel, and the depth to which lowering recurses.
constexpr int max_group_size = 256;
/// A value that loads nothing, such as a causal mask, is computed again by each kernel that reads
/// it, if that takes at most this many cheap ops.
constexpr int max_free_size = 8;
/// Take `y = x * 2 + 1`, which several kernels read. Each loads as much whether it reads `x` or
/// `y`, so each computes `y` for itself and `y` is never stored, if that takes at most this many
/// ops.
constexpr int max_repeated_size = 4;
/// A kernel that reads a `cat` computes every piece for each element, and then picks one. So a
/// `cat` of more pieces than this is stored.
constexpr size_t max_selected_pieces = 3;
/// A piece of a stored `cat` starts at the sum of the lengths before it. With more pieces than
/// this, that sum is passed as one argument, so that pieces which compute alike share one kernel's
/// code.
constexpr size_t max_summed_starts = 8;

/// One way in which a kernel reads a value.
struct Use {
  Group* group = nullptr;
  Index index;
  bool is_conditional = false;
  bool is_gathered = false;  ///< Its index depends on data, so it has to be read from memory.
  /// It is read through windows that overlap, or its rows are gathered for a reduction.
  bool is_windowed = false;
  bool operator==(const Use&) const = default;
};

std::set<Expr> variables_in(const Index& index) {
  std::set<Expr> variables;
  for (const Expr position : index) {
    sym::for_each_atom(position, [&](Expr atom) {
      if (atom.kind() == sym::Kind::index) variables.insert(atom);
    });
  }
  return variables;
}

/// Whether each value of the variables picks a different element, as far as can be told.
bool is_one_to_one(const Index& index, Value value) {
  const std::set<Expr> variables = variables_in(index);
  const auto is_shifted = [&](Expr variable) {
    return std::ranges::any_of(index,
                               [&](Expr position) { return !has_variables(position - variable); });
  };
  const Expr count = volume(Index(variables.begin(), variables.end()));
  return std::ranges::all_of(variables, is_shifted) ||
         sym::provably_at_most(count, element_count(value.shape()));
}

/// The root's variables that the use does not depend on.
std::vector<Expr> idle_variables(const Group& group, const std::set<Expr>& used) {
  std::vector<Expr> idle = group.index;
  std::erase_if(idle, [&](Expr variable) { return variable == 0 || used.contains(variable); });
  return idle;
}

/// Whether a kernel would compute each element once. Work that only the innermost loops repeat is
/// hoisted out of them, and work that depends on those alone is done once for all rows.
bool is_computed_once(Value value, const Use& use) {
  const std::set<Expr> used = variables_in(use.index);
  const Group& group = *use.group;
  const auto is_innermost = [&](Expr variable) {
    if (!group.inner.empty()) return std::ranges::count(group.inner, variable) > 0;
    return std::ranges::none_of(group.index,
                                [&](Expr other) { return other != 0 && variable < other; });
  };
  const auto is_hoisted = [&](Expr idle) {
    return group.inner.empty() ? used.empty() || *used.rbegin() < idle : is_innermost(idle);
  };
  return is_one_to_one(use.index, value) &&
         (std::ranges::all_of(idle_variables(group, used), is_hoisted) ||
          std::ranges::all_of(used, is_innermost));
}

/// Whether the reduction could have its lanes along its last axis, and its reader's are elsewhere.
bool would_transpose(const Node& reduction, const Use& use) {
  const bool keeps_last = reduction.attributes.axes.back() + 1 < reduction.operands[0].rank();
  const std::set<Expr> variables = variables_in(use.index);
  return keeps_last && has_variables(use.index.back()) &&
         !sym::contains(use.index.back(), *variables.rbegin());
}

/// Joins a reduction to its reader's group if it runs once for each row, over the same sizes as the
/// group's other reductions.
bool join_rows(const Node& reduction, const Use& use) {
  const Shape sizes = reduced_sizes(reduction);
  if (sizes.empty()) return true;
  const std::set<Expr> used = variables_in(use.index);
  if (use.is_conditional || !is_one_to_one(use.index, reduction)) return false;
  Group& group = *use.group;
  const std::vector<Expr> idle = idle_variables(group, used);
  if ((finds_range(reduction) || reduces_tall_columns(reduction)) && !idle.empty()) return false;
  if (sizes.size() > 1 && idle.empty() && would_transpose(reduction, use)) return false;
  std::vector<Expr> inner = group.inner.empty() ? idle : group.inner;
  if (inner.empty()) inner = variables_for(reduction.graph->sizes(), sizes, first_inner_variable);
  const auto is_inner = [&](Expr variable) { return std::ranges::count(inner, variable) > 0; };
  if (!std::ranges::equal(inner, sizes, {}, sym::extent_of, shortened) ||
      std::ranges::any_of(used, is_inner) || !std::ranges::all_of(idle, is_inner)) {
    return false;
  }
  group.inner = std::move(inner);
  return true;
}

bool has_overlapping_windows(const Node& node) {
  const Attributes& at = node.attributes;
  return node.op == Op::restride && at.shape.size() == 2 && at.shape[1].is_constant() &&
         sym::provably_less(at.strides[0], at.shape[1] * at.strides[1]);
}

class Partitioner {
 public:
  Partitioner(const Graph& graph, Storage& storage)
      : storage_(storage), uses_(graph.nodes().size()) {
    for (const Node& node : graph.nodes()) costs_.push_back(cost_of(node));
    for (const Node& node : graph.nodes() | std::views::reverse) place(node);
  }

  std::deque<Group> take() { return std::move(groups_); }

 private:
  /// What it takes to compute a value from those that are in memory, or are likely to be.
  struct Cost {
    int ops = 0;
    int loads = 0;
    int large_loads = 0;  ///< Those that are not broadcast.
  };

  [[nodiscard]] Cost cost_of(const Node& node) const {
    constexpr int plenty = 1000;
    if (single_number(node)) return {};
    if (!is_cheap(node)) return {0, 1, 1};
    Cost cost{.ops = has_trait(node.op, trait::view) ? 0 : 1};
    for (const Value operand : node.operands) {
      const Cost& part = costs_[operand.node().position];
      const bool is_broadcast =
          node.op == Op::broadcast ||
          (has_trait(node.op, trait::elementwise) && operand.shape() != node.types[0].shape);
      cost = {std::min(cost.ops + part.ops, plenty), std::min(cost.loads + part.loads, plenty),
              std::min(cost.large_loads + (is_broadcast ? 0 : part.large_loads), plenty)};
    }
    return cost;
  }

  static bool is_cheap(const Node& node) {
    return has_trait(node.op, trait::generator) || has_trait(node.op, trait::view) ||
           (has_trait(node.op, trait::elementwise) && !has_trait(node.op, trait::costly));
  }

  /// What keeps the node out of its readers' kernels. If nothing does, a reduction has joined.
  std::optional<Boundary> try_inline(const Node& node, const std::vector<Use>& uses) {
    const auto unless = [](bool fits, Boundary obstacle) {
      return fits ? std::nullopt : std::optional(obstacle);
    };
    for (const Use& use : uses) {
      if (use.group->size >= max_group_size) return Boundary::full_kernel;
      if (is_tangled(use.index)) return Boundary::tangled_index;
    }
    // Rows that are read many times are worth making contiguous.
    if (node.op == Op::permute && node.attributes.axes.back() + 1 != node.types[0].rank() &&
        std::ranges::any_of(uses,
                            [](const Use& use) { return use.is_gathered && use.is_windowed; }))
      return Boundary::gathered;
    if (has_trait(node.op, trait::view) || node.op == Op::iota) return std::nullopt;
    if (std::ranges::any_of(uses, &Use::is_gathered)) return Boundary::gathered;
    const Cost& cost = costs_[node.position];
    if (is_cheap(node) && cost.loads == 0 && cost.ops <= max_free_size) return std::nullopt;
    if (uses.size() > 1) {
      return unless(is_cheap(node) && cost.large_loads == 1 && cost.ops <= max_repeated_size &&
                        uses.size() <= max_free_size,
                    Boundary::several_readers);
    }
    if (node.op == Op::cat) {
      const int64_t rank = node.types[0].rank();
      if (node.operands.size() > max_selected_pieces ||
          sym::is_long(node.types[0].shape[node.attributes.axis]))
        return Boundary::many_pieces;
      if (rank > 1 && node.attributes.axis == rank - 1) return Boundary::pieces_across_vectors;
    }
    if (has_trait(node.op, trait::reduction))
      return unless(join_rows(node, uses[0]), Boundary::other_rows);
    // Windows that overlap, as a pool's do, would repeat even cheap ops many times.
    if (cost.large_loads > 0 && cost.ops > max_repeated_size && uses[0].is_windowed)
      return Boundary::recomputed;
    // Many cheap ops count as a costly one inside a nest of reducing loops.
    const bool is_costly = has_trait(node.op, trait::costly) ||
                           (cost.ops > max_free_size && uses[0].group->inner.size() > 1);
    return unless(!is_costly || is_computed_once(node, uses[0]), Boundary::recomputed);
  }

  void place(const Node& node) {
    const bool is_generated = !is_given(node) && !has_trait(node.op, trait::library);
    std::vector<Use> uses = std::move(uses_[node.position]);
    if (!is_generated || (uses.empty() && !storage_.is_stored(node))) return;
    if (!storage_.is_stored(node)) {
      if (const auto obstacle = try_inline(node, uses)) storage_.store(node, *obstacle);
    }
    if (storage_.is_stored(node)) {
      if (is_joined(node)) return add_pieces(node);
      Group& group = add_group(node, node.types[0].shape);
      uses = {{&group, group.index}};
      if (has_trait(node.op, trait::reduction)) {
        group.inner = variables_for(node.graph->sizes(), reduced_sizes(node), first_inner_variable);
      }
    }
    for (const Use& use : uses) pass_on(node, use);
  }

  Group& add_group(Value root, const Shape& shape) {
    return groups_.emplace_back(Group{root, shape, variables_for(root.graph().sizes(), shape)});
  }

  void add_pieces(const Node& node) {
    const Attributes& at = node.attributes;
    Shape shape = node.types[0].shape;
    const bool passes_starts =
        node.operands.size() > max_summed_starts && !shape[at.axis].is_constant();
    Expr start = 0;
    const auto add = [&](Value piece, Expr length) {
      shape[at.axis] = length;
      if (length == 0) return;
      Group& group = add_group(node, shape);
      group.piece = piece;
      group.start = passes_starts ? node.graph->sizes().abbreviation(start) : start;
      start = group.start + shortened(length);
      record(piece, {&group, group.piece_index()});
    };
    std::span<const Value> pieces = node.operands;
    if (node.op == Op::pad) {
      add(pieces[1], at.start);
      pieces = pieces.first(1);
    } else if (storage_.capacity(node)) {
      start = shortened(pieces[0].shape()[at.axis]);
      pieces = pieces.subspan(1);
    }
    for (const Value piece : pieces) add(piece, piece.shape()[at.axis]);
    if (node.op == Op::pad) add(node.operands[1], at.size - start);
  }

  /// Records the uses that computing `node` for `use` makes of its operands.
  void pass_on(const Node& node, const Use& use) {
    ++use.group->size;
    if (node.operands.empty()) return;
    if (use.is_gathered) return record(node.operands[0], use);
    if (has_trait(node.op, trait::reduction)) {
      return record(node.operands[0], {use.group, reduced_index(node, use.index, use.group->inner),
                                       use.is_conditional});
    }
    for (Read& read : reads_of(node, use.index)) {
      record(read.operand,
             {use.group, std::move(read.index), use.is_conditional || !read.conditions.empty(),
              false, use.is_windowed || has_overlapping_windows(node)});
    }
    if (node.op != Op::gather) return;
    const Value table = node.operands[0];
    const bool takes_rows = node.attributes.axis + std::ssize(node.operands) <= table.rank();
    record(table, {.group = use.group,
                   .is_gathered = true,
                   .is_windowed = takes_rows && use.group->inner.size() > 1});
  }

  void record(Value value, Use use) {
    if (storage_.is_stored(value)) return;
    std::vector<Use>& uses = uses_[value.node().position];
    if (std::ranges::count(uses, use) == 0) uses.push_back(std::move(use));
  }

  Storage& storage_;
  std::vector<std::vector<Use>> uses_;  ///< By node position, as is the next.
  std::vector<Cost> costs_;
  std::deque<Group> groups_;
};

}  // namespace

std::deque<Group> partition(const Graph& graph, Storage& storage) {
  return Partitioner(graph, storage).take();
}

}  // namespace supple

#include "fusion/partition.h"

#include <algorithm>
#include <set>

#include "fusion/reads.h"
#include "ir/constant.h"
#include "sym/context.h"
#include "sym/prove.h"

namespace supple {
namespace {

/// Bounds the time to compile one kernel, and the depth to which lowering recurses.
constexpr int max_group_size = 256;
/// A value of at most this many cheap ops on sizes and numbers is recomputed wherever it is read.
constexpr int max_free_size = 8;

/// One way in which a kernel reads a value.
struct Use {
  Group* group = nullptr;
  Index index;
  bool is_conditional = false;
  bool is_gathered = false;  ///< Its index depends on data, so it has to be read from memory.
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

/// Whether each value of the variables picks a different element, as far as counting can tell.
bool is_one_to_one(const std::set<Expr>& variables, Value value) {
  Expr count = 1;
  for (const Expr variable : variables) count = count * sym::extent_of(variable);
  return sym::provably_at_most(count, element_count(value.shape()));
}

/// The root's variables that the use does not depend on.
std::vector<Expr> idle_variables(const Group& group, const std::set<Expr>& used) {
  std::vector<Expr> idle = group.index;
  std::erase_if(idle, [&](Expr variable) { return variable == 0 || used.contains(variable); });
  return idle;
}

/// Whether a kernel would compute each element once. Work that only the innermost loops repeat is
/// hoisted out of them.
bool is_computed_once(Value value, const Use& use) {
  const std::set<Expr> used = variables_in(use.index);
  const Group& group = *use.group;
  const auto is_hoisted = [&](Expr idle) {
    if (!group.inner.empty()) return std::ranges::count(group.inner, idle) > 0;
    return used.empty() || *used.rbegin() < idle;
  };
  return is_one_to_one(used, value) && std::ranges::all_of(idle_variables(group, used), is_hoisted);
}

/// Joins a reduction to its reader's group if it runs once for each row, over the same sizes as the
/// group's other reductions.
bool join_rows(const Node& reduction, const Use& use) {
  const Shape sizes = reduced_sizes(reduction);
  if (sizes.empty()) return true;
  const std::set<Expr> used = variables_in(use.index);
  if (use.is_conditional || !is_one_to_one(used, reduction)) return false;
  Group& group = *use.group;
  const std::vector<Expr> idle = idle_variables(group, used);
  std::vector<Expr> inner = group.inner.empty() ? idle : group.inner;
  if (inner.empty()) inner = variables_for(reduction.graph->sizes(), sizes, first_inner_variable);
  const auto is_inner = [&](Expr variable) { return std::ranges::count(inner, variable) > 0; };
  if (!std::ranges::equal(inner, sizes, {}, sym::extent_of) ||
      std::ranges::any_of(used, is_inner) || !std::ranges::all_of(idle, is_inner)) {
    return false;
  }
  group.inner = std::move(inner);
  return true;
}

class Partitioner {
 public:
  Partitioner(const Graph& graph, Storage& storage)
      : storage_(storage), uses_(graph.nodes().size()) {
    for (const Node& node : graph.nodes()) free_sizes_.push_back(free_size(node));
    for (const Node& node : graph.nodes() | std::views::reverse) place(node);
  }

  std::unordered_map<Value, Group> take() { return std::move(groups_); }

 private:
  /// The ops that it takes to compute the node without touching memory, or more than the limit.
  [[nodiscard]] int free_size(const Node& node) const {
    if (single_number(node)) return 0;
    const bool is_view = has_trait(node.op, trait::view);
    const bool is_cheap =
        has_trait(node.op, trait::generator) || is_view ||
        (has_trait(node.op, trait::elementwise) && !has_trait(node.op, trait::costly));
    if (!is_cheap) return max_free_size + 1;
    int size = is_view ? 0 : 1;
    for (const Value operand : node.operands) size += free_sizes_[operand.node().position];
    return std::min(size, max_free_size + 1);
  }

  bool can_inline(const Node& node, const std::vector<Use>& uses) {
    const auto is_full = [](const Use& use) {
      return use.group->size >= max_group_size || is_tangled(use.index);
    };
    if (std::ranges::any_of(uses, is_full)) return false;
    if (has_trait(node.op, trait::view) || node.op == Op::iota) return true;
    if (std::ranges::any_of(uses, &Use::is_gathered)) return false;
    if (free_sizes_[node.position] <= max_free_size) return true;
    if (uses.size() > 1) return false;
    if (has_trait(node.op, trait::reduction)) return join_rows(node, uses[0]);
    return !has_trait(node.op, trait::costly) || is_computed_once(node, uses[0]);
  }

  void place(const Node& node) {
    const bool is_generated = !is_given(node) && !has_trait(node.op, trait::library);
    std::vector<Use> uses = std::move(uses_[node.position]);
    if (!is_generated || (uses.empty() && !storage_.is_stored(node))) return;
    if (storage_.is_stored(node) || !can_inline(node, uses)) {
      storage_.store(node);
      Group& group =
          groups_[node] = {node, variables_for(node.graph->sizes(), node.types[0].shape)};
      uses = {{&group, group.index}};
      if (has_trait(node.op, trait::reduction)) {
        group.inner = variables_for(node.graph->sizes(), reduced_sizes(node), first_inner_variable);
      }
    }
    for (const Use& use : uses) pass_on(node, use);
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
             {use.group, std::move(read.index), use.is_conditional || !read.conditions.empty()});
    }
    if (node.op == Op::gather) record(node.operands[0], {.group = use.group, .is_gathered = true});
  }

  void record(Value value, Use use) {
    if (storage_.is_stored(value)) return;
    std::vector<Use>& uses = uses_[value.node().position];
    if (std::ranges::count(uses, use) == 0) uses.push_back(std::move(use));
  }

  Storage& storage_;
  std::vector<std::vector<Use>> uses_;  ///< By node position, as is the next.
  std::vector<int> free_sizes_;
  std::unordered_map<Value, Group> groups_;
};

}  // namespace

std::unordered_map<Value, Group> partition(const Graph& graph, Storage& storage) {
  return Partitioner(graph, storage).take();
}

}  // namespace supple

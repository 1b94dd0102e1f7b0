#include "ir/verify.h"

#include <algorithm>
#include <unordered_set>

#include "ir/rewrite.h"
#include "sym/prove.h"

namespace supple {
namespace {

using Symbols = std::unordered_set<Expr>;

void expect_bound(Expr size, const Symbols& bound) {
  for (const Expr symbol : sym::symbols_in(size)) {
    if (!bound.contains(symbol)) fail("no input gives the size {} its value", symbol);
  }
}

bool is_defined_before(Value value, size_t position, const Graph& graph) {
  return &value.graph() == &graph && value.node().position < position &&
         value.result() < value.node().types.size();
}

void verify_with(const Graph& graph, Symbols bound) {
  for (const Input& input : graph.inputs()) {
    if (graph.is_region()) bound.insert(input.declared.shape.begin(), input.declared.shape.end());
    for (const Expr size : input.declared.shape) expect_bound(size, bound);
  }
  for (const Node& node : graph.nodes()) {
    at_place([&] { return place_of(node); },
             [&] {
               for (const Value operand : node.operands) {
                 SUPPLE_ASSERT(!operand || is_defined_before(operand, node.position, graph));
               }
               for (const Expr symbol : symbols_bound_by(node)) {
                 if (!bound.insert(symbol).second && node.op == Op::read_size)
                   fail("the size {} has a value already", symbol);
               }
               for_each_size(node.attributes, [&](Expr size) { expect_bound(size, bound); });
             });
    for (const Region& region : node.regions) verify_with(*region, bound);
  }
  for (const sym::Check& check : graph.checks()) {
    expect_bound(check.constraint.lhs, bound);
    expect_bound(check.constraint.rhs, bound);
  }
  for (const Output& output : graph.outputs()) {
    SUPPLE_ASSERT(is_defined_before(output.value, graph.nodes().size(), graph));
  }
}

/// Facts learned since a node was added may respell its sizes, but must not contradict them.
void verify_types(const Graph& graph) {
  GraphCopier copier(graph);
  for (const Node& node : graph.nodes()) {
    if (node.op == Op::input) continue;
    for (const Region& region : node.regions) verify_types(*region);
    for (const Value fresh : copier.copy(node).results()) {
      const Shape& stored = node.types[fresh.result()].shape;
      SUPPLE_ASSERT(std::ranges::equal(stored, fresh.shape(), std::not_fn(sym::provably_differ)));
    }
  }
}

}  // namespace

void verify_structure(const Graph& graph) {
  Symbols bound;
  for (const Input& input : graph.inputs()) {
    bound.insert(input.declared.shape.begin(), input.declared.shape.end());
    if (input.symbol) bound.insert(*input.symbol);
  }
  verify_with(graph, bound);
}

void verify(const Graph& graph) {
  verify_structure(graph);
  verify_types(graph);
}

}  // namespace supple

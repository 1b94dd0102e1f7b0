#include "passes/simplify/eliminate_trivial_split.h"

#include "ir/rewrite.h"
#include "sym/prove.h"

namespace supple {

Graph eliminate_trivial_split(const Graph& graph) {
  return rewrite_values(graph, [](Value value) {
    if (!has_trait(value.op(), trait::takes_list)) return Value();
    const Value list = value.operand(0);
    const bool is_trivial = list.op() == Op::split && sym::provably_equal(list.type().length, 1);
    return is_trivial ? list.operand(0) : Value();
  });
}

}  // namespace supple

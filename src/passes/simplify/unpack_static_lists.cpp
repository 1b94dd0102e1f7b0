#include "passes/simplify/unpack_static_lists.h"

#include "ir/rewrite.h"
#include "ops/build.h"

namespace supple {

Graph unpack_static_lists(const Graph& graph, bool keeps_dynamic) {
  return rewrite(graph, [&](const Node& node) -> std::optional<Values> {
    if (!has_trait(node.op, trait::takes_list)) return std::nullopt;
    const Value list = node.operands[0];
    if (keeps_dynamic && !list.type().length.is_constant()) return std::nullopt;
    const Value x = list.operand(0);
    const Attributes& cut = list.attributes();
    Values items;
    for (const Type& type : node.types) {
      const Expr position = node.attributes.start + std::ssize(items);
      items.push_back(list.op() == Op::unbind
                          ? ops::select(x, cut.axis, position)
                          : ops::slice(x, cut.axis, position * cut.size, type.shape[cut.axis]));
    }
    return items;
  });
}

}  // namespace supple

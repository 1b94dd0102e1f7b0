#include "passes/lower/lower_library_ops.h"

#include "ir/rewrite.h"
#include "ops/build.h"
#include "ops/library.h"

namespace supple {

Graph lower_library_ops(const Graph& graph) {
  return rewrite_values(graph, [](Value value) {
    const Value wide =
        has_trait(value.op(), trait::library) ? ops::widened_library_op(value) : Value();
    return wide ? ops::cast(wide, value.dtype()) : wide;
  });
}

}  // namespace supple

#include "passes/export/narrow_weights.h"

#include "ir/rewrite.h"
#include "ops/build.h"
#include "ops/library.h"

namespace supple {
namespace {

constexpr int64_t max_settings = 2 * max_rank;

void add_dtypes(const Graph& graph, std::set<DType>& dtypes) {
  for (const Node& node : graph.nodes()) {
    for (const Type& type : node.types) dtypes.insert(type.dtype);
    for (const Region& region : node.regions) add_dtypes(*region, dtypes);
  }
}

}  // namespace

Graph narrow_weights(const Graph& graph, std::set<DType> stored) {
  add_dtypes(graph, stored);
  std::erase_if(stored, [](DType dtype) { return !is_half(dtype); });
  return rewrite_values(graph, [&](Value value) -> Value {
    if (value.op() != Op::constant ||
        (value.rank() < 2 && constant_of(value)->element_count() <= max_settings) ||
        single_number(value))
      return {};
    for (const DType half : stored) {
      if (const Value narrow = ops::narrowed(value, half)) return ops::cast(narrow, DType::f32);
    }
    return {};
  });
}

}  // namespace supple

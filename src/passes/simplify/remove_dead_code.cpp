#include "passes/simplify/remove_dead_code.h"

#include "ir/rewrite.h"

namespace supple {

Graph remove_dead_code(const Graph& graph) { return rebuild(graph); }

}  // namespace supple

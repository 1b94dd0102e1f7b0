#include "passes/gpu/fuse_epilogues.h"

#include <unordered_map>

#include "ir/rewrite.h"
#include "ops/build.h"
#include "ops/library.h"

namespace supple {
namespace {

/// A product and what follows it, in the source graph.
struct Epilogue {
  const Node* product = nullptr;
  Value bias;
  Attributes attributes;
};

bool is_plain_product(const Node& node) {
  const Attributes& at = node.attributes;
  return (node.op == Op::matmul && is_float(node.types[0].dtype)) ||
         (node.op == Op::dense && !node.operands[2] && !at.relu && !at.gelu);
}

/// The other operand of `reader`, if that adds one number to each column of `sums`.
Value bias_added(const Node* reader, Value sums) {
  if (reader == nullptr || reader->op != Op::add || is_half(sums.dtype())) return {};
  const Value bias = reader->operands[reader->operands[0] == sums ? 1 : 0];
  return bias.type() == sums.type().with_shape({sums.shape().back()}) ? bias : Value();
}

/// Returns the last node that it takes in, or null if it takes in none.
const Node* follow(Epilogue& epilogue, const std::vector<const Node*>& readers) {
  const Node* last = epilogue.product;
  const auto is_next = [&](Op op) {
    return readers[last->position] != nullptr && readers[last->position]->op == op;
  };
  const auto advance = [&] { last = readers[last->position]; };
  Attributes& at = epilogue.attributes;
  at.dtype = last->operands[0].dtype();
  epilogue.bias = bias_added(readers[last->position], *last);
  if (epilogue.bias) advance();
  if (last->types[0].dtype != at.dtype) {
    if (!is_next(Op::cast) || readers[last->position]->types[0].dtype != at.dtype) return nullptr;
    advance();
  }
  at.gelu = at.dtype == DType::f32 && is_next(Op::gelu) &&
            readers[last->position]->attributes.approximate;
  if (at.gelu) advance();
  return last == epilogue.product ? nullptr : last;
}

}  // namespace

Graph fuse_epilogues(const Graph& graph) {
  const std::vector<const Node*> readers = only_readers(graph);
  std::unordered_map<const Node*, Epilogue> endings;
  GraphCopier copier(graph);
  for (const Node& node : graph.nodes()) {
    if (node.op == Op::input) continue;
    copier.copy(node, fuse_epilogues);
    if (is_plain_product(node) && node.operands[0].shape().back().range().low > 0) {
      Epilogue epilogue{&node};
      if (const Node* last = follow(epilogue, readers)) endings[last] = std::move(epilogue);
    }
    const auto found = endings.find(&node);
    if (found == endings.end()) continue;
    const auto& [product, given_bias, at] = found->second;
    Value bias = given_bias ? copier[given_bias] : Value();
    if (bias && bias.dtype() != at.dtype) bias = ops::narrowed(bias, at.dtype);
    if (given_bias && !bias) continue;
    copier.assign(
        node, {ops::apply(Op::dense,
                          {copier[product->operands[0]], copier[product->operands[1]], bias}, at)});
  }
  return copier.finish();
}

}  // namespace supple

#include "passes/simplify/fold_convolution_scales.h"

#include <algorithm>
#include <cmath>
#include <unordered_map>

#include "base/files.h"
#include "ir/rewrite.h"
#include "ops/build.h"

namespace supple {
namespace {

/// The convolution without its bias, times `scale`, plus `shift`.
struct Affine {
  double scale = 1;
  double shift = 0;
};

using Affines = std::vector<Affine>;

bool is_foldable(const Node& node) {
  return node.op == Op::conv && node.types[0].dtype == DType::f32 &&
         constant_of(node.operands[1]) != nullptr &&
         (!node.operands[2] || constant_of(node.operands[2]) != nullptr);
}

/// Applies what `reader` does to `value`, if it is affine in each channel.
bool absorb(const Node& reader, Value value, Affines& channels) {
  const Op op = reader.op;
  if (op != Op::add && op != Op::sub && op != Op::mul && op != Op::div) return false;
  const bool is_first = reader.operands[0] == value;
  const Tensor* numbers = constant_of(reader.operands[is_first ? 1 : 0]);
  if (numbers == nullptr || reader.types[0] != value.type() ||
      (!is_first && !has_trait(op, trait::commutative)))
    return false;
  const int64_t count = numbers->element_count();
  const int64_t axis = static_cast<int64_t>(numbers->rank()) - value.rank() + 1;
  if (count != 1 && (axis < 0 || numbers->shape()[axis] != count)) return false;
  Affines changed = channels;
  for (int64_t i = 0; i < std::ssize(changed); ++i) {
    const double number = as_real(convert(element_at(*numbers, i % count), DType::f32));
    auto& [scale, shift] = changed[i];
    if (op == Op::add || op == Op::sub) {
      shift += op == Op::add ? number : -number;
    } else {
      scale *= op == Op::mul ? number : 1 / number;
      shift *= op == Op::mul ? number : 1 / number;
    }
    if (!std::isnormal(static_cast<float>(scale)) || !std::isfinite(static_cast<float>(shift)))
      return false;
  }
  channels = std::move(changed);
  return true;
}

Value folded(const Node& conv, const Affines& channels) {
  const Tensor& source = *constant_of(conv.operands[1]);
  const bool is_scaled = std::ranges::any_of(channels, [](Affine x) { return x.scale != 1; });
  const Tensor weight = is_scaled ? source.clone() : source;
  if (is_scaled) release_mapped_pages(source);
  const Tensor bias = Tensor::empty(DType::f32, {std::ssize(channels)});
  for (int64_t i = 0; i < std::ssize(channels); ++i) {
    bias.data<float>()[i] = static_cast<float>(channels[i].shift);
    if (!is_scaled) continue;
    const int64_t terms = weight.element_count() / std::ssize(channels);
    for (float& term : std::span(weight.data<float>() + i * terms, terms))
      term = static_cast<float>(term * channels[i].scale);
  }
  const Device device = conv.types[0].device;
  return ops::apply(Op::conv,
                    {conv.operands[0], ops::constant(*conv.graph, weight, device),
                     ops::constant(*conv.graph, bias, device)},
                    conv.attributes);
}

}  // namespace

Graph fold_convolution_scales(const Graph& graph) {
  const std::vector<const Node*> readers = only_readers(graph);
  std::unordered_map<const Node*, Value> replacements;
  GraphCopier copier(graph);
  for (const Node& node : graph.nodes()) {
    if (node.op == Op::input) continue;
    const Node& copy = copier.copy(node, fold_convolution_scales);
    if (const auto found = replacements.find(&node); found != replacements.end())
      copier.assign(node, {found->second});
    if (!is_foldable(node)) continue;
    Affines channels(node.operands[1].shape()[0].constant());
    for (int64_t i = 0; node.operands[2] && i < std::ssize(channels); ++i)
      channels[i].shift = as_real(element_at(*constant_of(node.operands[2]), i));
    const Node* last = &node;
    while (readers[last->position] != nullptr && absorb(*readers[last->position], *last, channels))
      last = readers[last->position];
    if (last != &node) replacements[last] = folded(copy, channels);
  }
  return copier.finish();
}

}  // namespace supple

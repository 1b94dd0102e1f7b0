#include "formats/onnx/order.h"

#include <algorithm>
#include <set>
#include <unordered_map>
#include <unordered_set>

namespace supple::onnx {

std::vector<std::string_view> captures_of(const NodeProto& node) {
  std::set<std::string_view> all;
  for (const AttributeProto& attribute : node.attributes) {
    if (attribute.graph)
      all.insert(attribute.graph->captures.begin(), attribute.graph->captures.end());
  }
  return {all.begin(), all.end()};
}

void sort_nodes(GraphProto& graph) {
  std::unordered_set<std::string_view> given = {""};
  for (const ValueInfo& input : graph.inputs) given.insert(input.name);
  for (const TensorProto& weight : graph.initializers) given.insert(weight.name);
  std::unordered_map<std::string_view, size_t> makers;
  for (size_t position = 0; position < graph.nodes.size(); ++position) {
    for (const std::string_view name : graph.nodes[position].outputs)
      makers.emplace(name, position);
  }

  // A search from each node in turn, on a stack of its own since a chain may be of any length.
  enum class State : std::uint8_t { unseen, open, placed };
  std::vector<State> states(graph.nodes.size(), State::unseen);
  std::vector<size_t> stack;
  std::set<std::string_view> captures;
  const auto need = [&](std::string_view name) {
    if (given.contains(name)) return;
    const auto maker = makers.find(name);
    if (maker == makers.end()) {
      captures.insert(name);
    } else if (states[maker->second] == State::unseen) {
      stack.push_back(maker->second);
    }
  };
  std::vector<NodeProto> sorted;
  sorted.reserve(graph.nodes.size());
  for (size_t first = 0; first < graph.nodes.size(); ++first) {
    for (stack.push_back(first); !stack.empty();) {
      NodeProto& node = graph.nodes[stack.back()];
      State& state = states[stack.back()];
      if (state == State::unseen) {
        state = State::open;
        std::ranges::for_each(captures_of(node), need);
        std::ranges::for_each(node.inputs, need);
        continue;
      }
      if (state == State::open) sorted.push_back(std::move(node));
      state = State::placed;
      stack.pop_back();
    }
  }
  for (const ValueInfo& output : graph.outputs) need(output.name);
  graph.nodes = std::move(sorted);
  graph.captures.assign(captures.begin(), captures.end());
}

}  // namespace supple::onnx

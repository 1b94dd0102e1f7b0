#include "formats/onnx/inlining.h"

#include <algorithm>
#include <span>
#include <unordered_map>

#include "ir/graph.h"

namespace supple::onnx {
namespace {

class Counter {
 public:
  explicit Counter(const Model& model) : model_(model) {}

  /// `given` has the size of each graph that was passed to the function that holds this one.
  using Sizes = std::map<std::string_view, size_t>;
  size_t count(const GraphProto& graph, const Sizes& given, int depth) {
    check_depth(depth);
    size_t total = 0;
    for (const NodeProto& node : graph.nodes) {
      const Sizes held = count_graphs(node.attributes, given, depth);
      total += 1;
      if (const FunctionProto* function = function_for(model_, node)) {
        total += count_call(*function, held, depth + 1);
      } else {
        for (const auto& [name, size] : held) total += size;
      }
      check_node_count(total);
    }
    return total;
  }

 private:
  Sizes count_graphs(std::span<const AttributeProto> attributes, const Sizes& given, int depth) {
    Sizes sizes;
    for (const AttributeProto& attribute : attributes) {
      if (attribute.graph) sizes[attribute.name] = count(*attribute.graph, given, depth + 1);
      if (const auto found = given.find(attribute.reference); found != given.end())
        sizes[attribute.name] = found->second;
    }
    return sizes;
  }

  size_t count_call(const FunctionProto& function, const Sizes& passed, int depth) {
    std::map<Sizes, size_t>& known = calls_[&function];
    if (const auto found = known.find(passed); found != known.end()) return found->second;
    Sizes all = passed;
    all.merge(count_graphs(function.defaults, {}, depth));
    const size_t size = count(function.body, all, depth);
    known.emplace(passed, size);
    return size;
  }

  const Model& model_;
  std::unordered_map<const FunctionProto*, std::map<Sizes, size_t>> calls_;
};

}  // namespace

void check_depth(int depth) {
  constexpr int max_depth = 64;
  if (depth > max_depth) fail("graphs and functions are nested more than {} deep", max_depth);
}

void check_inlined_size(const Model& model) { Counter(model).count(model.graph, {}, 0); }

}  // namespace supple::onnx

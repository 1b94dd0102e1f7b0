// Scans, sorts and scatters.
#include "ir/constant.h"
#include "kernels/axis/lines.h"
#include "library/combine.h"
#include "library/descriptor.h"

namespace supple::library {
namespace {

/// As [outer, length, inner], about the node's axis.
Shape lines_of(const Node& node, std::span<const Expr> shape) {
  const int64_t along = node.attributes.axis;
  return {element_count(shape.first(along)), shape[along], element_count(shape.subspan(along + 1))};
}

CallDraft draft_lines(std::string_view kernel, const Node& node, Layouts& layouts) {
  const Value x = node.operands[0];
  return {kernel,
          {layouts.dense(x, lines_of(node, x.shape()))},
          row_major(node, lines_of(node, node.types[0].shape))};
}

CallDraft draft_scan(const Node& node, Layouts& layouts) {
  CallDraft call = draft_lines("scan", node, layouts);
  call.attributes = {combine_attribute(node)};
  call.gpu_kernels = {{"scan", node.operands[0].dtype(), combiner_of(node.op)}};
  return call;
}

CallDraft draft_sort(const Node& node, Layouts& layouts) {
  CallDraft call = draft_lines("sort", node, layouts);
  call.attributes = {{"descending", node.attributes.descending}};
  call.gpu_kernels = {{"merge_runs", node.operands[0].dtype()}};
  return call;
}

/// Lowering has left it three axes, and one vector of positions along the middle one.
CallDraft finish_scatter(CallDraft call, const Node& node, Layouts& layouts) {
  const Value positions = node.operands[2];
  const Shape& lines = call.result.shape;
  call.operands.push_back(
      layouts.dense(node.operands[1], {lines[0], positions.shape()[0], lines[2]}));
  call.operands.push_back(layouts.dense(positions, positions.shape()));
  call.attributes = {combine_attribute(node), {"wrap", node.attributes.wrap}};
  call.gpu_kernels = {{"check_positions"},
                      {"merge_runs", DType::i64},
                      {"scatter", node.operands[0].dtype(), combiner_of(node.op)}};
  // Positions along an empty axis are all out of range, which must be reported.
  call.extent = element_count(lines) + element_count(node.operands[1].shape());
  call.index_limit = lines[1];
  return call;
}

CallDraft scatter_for_gpu(const Node& node, Layouts& layouts) {
  return finish_scatter(draft_lines("scatter", node, layouts), node, layouts);
}

/// A source that repeats one number is passed as that number, with strides of 0.
CallDraft scatter_for_cpu(const Node& node, Layouts& layouts, Isa /*isa*/) {
  const Value number = behind_views(node.operands[0]);
  if (!single_number(number)) return scatter_for_gpu(node, layouts);
  const Shape lines = lines_of(node, node.types[0].shape);
  return finish_scatter({"scatter", {{number, 0, lines, Shape(3)}}, row_major(node, lines)}, node,
                        layouts);
}

template <CallDraft (*Draft)(const Node&, Layouts&)>
constexpr Descriptor alike_on_both = {
    [](const Node& node, Layouts& layouts, Isa /*isa*/) { return Draft(node, layouts); }, Draft};

}  // namespace

const Descriptor scan = alike_on_both<draft_scan>;
const Descriptor sort = alike_on_both<draft_sort>;
const Descriptor scatter = {scatter_for_cpu, scatter_for_gpu};

}  // namespace supple::library

// Tree ensembles, and the coupling of pairs of classes.
#include "base/forest.h"
#include "ir/constant.h"
#include "library/combine.h"
#include "library/descriptor.h"

namespace supple::library {
namespace {

CallDraft trees_for_cpu(const Node& node, Layouts& layouts, Isa /*isa*/) {
  const Value x = node.operands[0];
  const auto table = [&](size_t position) { return constant_of(node.operands[position]); };
  CallDraft call{"trees", {layouts.rows(x)}, row_major(node, node.types[0].shape)};
  for (const Value operand : std::span(node.operands).subspan(1)) {
    if (operand && constant_of(operand) == nullptr)
      fail("{}: its tables must be constants", place_of(node));
    call.operands.push_back(operand ? layouts.dense(operand, operand.shape()) : StridedView());
  }
  // The kernel checks nothing.
  at_place([&] { return place_of(node); },
           [&] {
             check_forest({*table(1), *table(2), *table(3), table(5)}, x.shape()[1].constant(),
                          node.attributes.size.constant());
           });
  call.attributes = {combine_attribute(node)};
  return call;
}

CallDraft coupling_for_cpu(const Node& node, Layouts& layouts, Isa /*isa*/) {
  const Value x = node.operands[0];
  return {"coupling", {layouts.dense(x, x.shape())}, row_major(node, node.types[0].shape)};
}

}  // namespace

const Descriptor trees = {trees_for_cpu};
const Descriptor coupling = {coupling_for_cpu};

}  // namespace supple::library

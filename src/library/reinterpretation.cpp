// `reinterpret`, which is a copy of bytes.
#include "library/descriptor.h"

namespace supple::library {

const Descriptor reinterpretation = {[](const Node& node, Layouts& layouts, Isa /*isa*/) {
  const Shape flat = {element_count(node.types[0].shape)};
  return CallDraft{"copy", {layouts.dense(node.operands[0], flat)}, row_major(node, flat)};
}};

}  // namespace supple::library

// Telling a library kernel how to fold values together.
#pragma once

#include <map>

#include "kernels/axis/lines.h"
#include "library/descriptor.h"

namespace supple::library {

/// The attribute that `axis::combine_of` reads.
inline std::pair<std::string, double> combine_attribute(const Node& node) {
  static const std::map<Op, axis::Combine> ways = {{Op::copy, axis::Combine::replace},
                                                   {Op::add, axis::Combine::add},
                                                   {Op::mul, axis::Combine::multiply},
                                                   {Op::min, axis::Combine::min},
                                                   {Op::max, axis::Combine::max}};
  return {"combine", static_cast<int>(ways.at(combiner_of(node.op)))};
}

}  // namespace supple::library

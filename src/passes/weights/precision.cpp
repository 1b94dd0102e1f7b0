#include "passes/weights/precision.h"

#include <algorithm>
#include <array>

#include "base/fail.h"

namespace supple {
namespace {

using NamedPrecision = std::pair<std::string_view, Precision>;

constexpr std::array<NamedPrecision, 4> precisions = {{{"", Precision::unchanged},
                                                       {"bf16", Precision::bf16},
                                                       {"int8", Precision::int8},
                                                       {"int4", Precision::int4}}};

}  // namespace

Precision parse_precision(std::string_view name) {
  const auto* found = std::ranges::find(precisions, name, &NamedPrecision::first);
  if (found == precisions.end())
    fail("there is no precision {}; there are bf16, int8 and int4", quote(name));
  return found->second;
}

std::string_view to_string(Precision precision) {
  return std::ranges::find(precisions, precision, &NamedPrecision::second)->first;
}

}  // namespace supple

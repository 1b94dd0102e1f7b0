// Totals for the whole process.
#pragma once

#include <cstdint>
#include <map>
#include <string>

namespace supple {

struct Stats {
  std::int64_t captures = 0;          ///< Graphs imported.
  std::int64_t concretizations = 0;   ///< Plans built.
  std::int64_t kernels_compiled = 0;  ///< Kernels turned into machine code; cache hits are not.
  std::int64_t kernels_launched = 0;  ///< Steps run that touch tensor data, copies included.
  std::map<std::string, std::int64_t> fallback_ops;  ///< Ops that another framework ran for us.
};

Stats stats();

}  // namespace supple

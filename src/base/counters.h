// The live counters behind `stats()`.
#pragma once

#include <atomic>
#include <cstdint>
#include <string>

namespace supple {

struct Counters {
  std::atomic<std::int64_t> captures;
  std::atomic<std::int64_t> concretizations;
  std::atomic<std::int64_t> kernels_compiled;
  std::atomic<std::int64_t> kernels_launched;
};

Counters& counters();

/// Notes that another framework ran an op for us.
void count_fallback(const std::string& op);

}  // namespace supple

// The live counters behind `stats()`.
#pragma once

#include <atomic>
#include <cstdint>

namespace supple {

struct Counters {
  std::atomic<std::int64_t> captures;
  std::atomic<std::int64_t> concretizations;
  std::atomic<std::int64_t> kernels_compiled;
  std::atomic<std::int64_t> kernels_launched;
};

Counters& counters();

}  // namespace supple

// What the emulator tells tests, through its function `supple_emulator_counts`.
#pragma once

#include <cstdint>

namespace supple::emulator {

struct Counts {
  std::int64_t waits = 0;  ///< For a whole stream.
  std::int64_t event_waits = 0;
  std::int64_t pool_allocations = 0;
  std::int64_t attentions = 0;       ///< That cuDNN has run.
  std::int64_t attention_plans = 0;  ///< Those for which it would have compiled a kernel.
  std::uint64_t pool_threshold = 0;
  void* last_stream = nullptr;  ///< Of any work but a release of memory.
};

}  // namespace supple::emulator

// What the emulator and a kernel that was compiled for the host know of each other.
#pragma once

namespace supple::emulator {

struct Dim3 {
  unsigned x;
  unsigned y;
  unsigned z;
};

/// Describes the thread that is running.
struct Thread {
  Dim3 index;
  Dim3 block_index;
  Dim3 block_size;
  void (*barrier)();
  /// Gives what the lane `from` of this warp passed.
  unsigned long long (*exchange)(unsigned long long value, unsigned from);
};

struct Parameter {
  unsigned size;  ///< 0 after the last.
  bool is_pointer;
};

struct Entry {
  Thread* thread;
  const Parameter* parameters;
  void (*run)(void* const* arguments);
};

}  // namespace supple::emulator

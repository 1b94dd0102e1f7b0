// Where and how a program is to run.
#pragma once

#include <string>
#include <vector>

namespace supple {

struct Options {
  /// The most threads that one call uses. 0 means `SUPPLE_NUM_THREADS`, or else every CPU that the
  /// process's affinity and quota allow.
  int threads = 0;
  /// "cpu", "cuda", or one such as "cuda:1".
  std::string device = "cpu";
  /// Optional passes to leave out, by name.
  std::vector<std::string> disabled_passes;
  /// "bf16", "int8" or "int4" rounds the weights of products, and what they multiply. Empty changes
  /// nothing.
  std::string precision;
  /// Says that the caller ignores the padded positions of each output. They are then not computed,
  /// and hold zeros.
  bool unread_padding = false;
};

}  // namespace supple

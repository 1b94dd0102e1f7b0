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
  /// "bf16" rounds the weights of products, and what they multiply, to that dtype. Empty changes
  /// nothing.
  std::string precision;
};

}  // namespace supple

// The processor that a program runs on, and how much of it the program may use.
#pragma once

#include <memory>

#include "runtime/target.h"
#include "supple/device.h"
#include "supple/options.h"

namespace supple {
namespace cuda {
class Weights;
}

struct Machine {
  /// Reads the environment. Throws on an option that makes no sense, or if the device is missing.
  explicit Machine(const Options& options);

  Device device;
  Target target;
  CpuFeatures features = feature::none;  ///< Those that library kernels may use.
  int threads = 1;
  int asked_threads = 0;  ///< By the options.
  /// The copies on the GPU of the constants that a program's plans share.
  std::shared_ptr<cuda::Weights> weights;
};

}  // namespace supple

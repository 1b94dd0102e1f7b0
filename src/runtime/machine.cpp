#include "runtime/machine.h"

#include "base/environment.h"
#include "base/fail.h"
#include "base/thread_pool.h"
#include "kernels/cuda/driver.h"
#include "kernels/cuda/memory.h"
#include "runtime/cpus.h"

namespace supple {

Machine::Machine(const Options& options)
    : device(parse_device(options.device)), asked_threads(options.threads) {
  const Environment environment = read_environment();
  threads = options.threads != 0 ? options.threads : environment.threads;
  if (threads < 0 || threads > max_threads)
    fail("threads must be from 1 to {}, not {}", max_threads, threads);
  if (threads == 0) threads = available_cpus();
  if (!device.is_gpu()) {
    features = host_features(environment.isa);
    target.isa = best_isa(features);
    return;
  }
  at_place([&] { return strformat("the device {} is not available", device); },
           [&] { target.capability = cuda::gpu_of(device).capability; });
  weights = std::make_shared<cuda::Weights>();
}

}  // namespace supple

#include "driver/settings.h"

#include "base/environment.h"
#include "runtime/microkernels/microkernels.h"
#include "runtime/thread_pool.h"

namespace supple {

Settings::Settings(const Options& options) {
  if (options.device != "cpu")
    fail("the device {} is not available; there is only \"cpu\"", quote(options.device));
  const Environment environment = read_environment();
  isa = best_isa(environment.isa);
  threads = options.threads != 0 ? options.threads : environment.threads;
  if (threads < 0 || threads > max_threads)
    fail("threads must be from 1 to {}, not {}", max_threads, threads);
  if (threads == 0) threads = available_cpus();
  passes = {options.disabled_passes, environment.dump_dir, microkernels_for(isa).panel_width};
  code = std::make_shared<CodeCache>(isa, environment.cache_dir);
}

}  // namespace supple

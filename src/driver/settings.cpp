#include "driver/settings.h"

#include "base/environment.h"
#include "runtime/microkernels/microkernels.h"

namespace supple {

Settings::Settings(const Options& options, std::optional<Target> target) : machine(options) {
  if (target) machine.target = *target;
  const Environment environment = read_environment();
  passes = {.disabled = options.disabled_passes,
            .dump_dir = environment.dump_dir,
            .panel_width = microkernels_for(machine.target.isa).panel_width,
            .is_for_gpu = machine.target.is_gpu()};
  code = std::make_shared<CodeCache>(machine.target, environment.cache_dir);
}

}  // namespace supple

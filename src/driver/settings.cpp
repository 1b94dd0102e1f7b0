#include "driver/settings.h"

#include "base/environment.h"

namespace supple {

Settings::Settings(const Options& options, std::optional<Target> target) : machine(options) {
  if (target) machine.target = *target;
  const Environment environment = read_environment();
  passes = {.disabled = options.disabled_passes,
            .dump_dir = environment.dump_dir,
            .panel_width = panel_width_of(machine.target.isa),
            .is_for_gpu = machine.target.is_gpu(),
            .precision = parse_precision(options.precision),
            .has_unread_padding = options.unread_padding};
  code = std::make_shared<CodeCache>(machine.target,
                                     DiskCache(environment.cache_dir, environment.cache_bytes));
}

}  // namespace supple

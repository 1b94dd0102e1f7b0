// What every part of one program is compiled under.
#pragma once

#include <memory>

#include "driver/code_cache.h"
#include "passes/pipeline.h"
#include "runtime/machine.h"

namespace supple {

struct Settings {
  /// Reads the environment. Throws on an option that makes no sense. With a `target`, the program
  /// is only for saving, and this machine need not be able to run it.
  explicit Settings(const Options& options, std::optional<Target> target = {});

  std::string source;  ///< Names the model in the log. `compile` sets it.
  Machine machine;
  PipelineOptions passes;
  std::shared_ptr<CodeCache> code;
};

}  // namespace supple

// What every part of one program is compiled under.
#pragma once

#include <memory>

#include "driver/code_cache.h"
#include "passes/pipeline.h"
#include "supple/program.h"

namespace supple {

struct Settings {
  /// Reads the environment. Throws on an option that makes no sense.
  explicit Settings(const Options& options);

  Isa isa = Isa::avx2;
  int threads = 1;
  PipelineOptions passes;
  std::shared_ptr<CodeCache> code;
};

}  // namespace supple

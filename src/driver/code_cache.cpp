#include "driver/code_cache.h"

#include "base/counters.h"
#include "base/digest.h"
#include "base/interrupt.h"
#include "base/thread_pool.h"
#include "codegen/cpu/compile.h"
#include "codegen/cuda/compile.h"
#include "codegen/cuda/emit_kernel.h"

namespace supple {

/// A hash of all our sources and of LLVM's version. The build writes it.
const char* generator_id();

std::string CodeCache::obtain(const std::string& text, FunctionRef<std::string()> compile) {
  const std::string name = digest(strformat("{}\n{}\n{}", generator_id(), target_, text));
  if (const std::lock_guard lock(mutex_); images_.contains(name)) return images_[name];
  check_interrupt();
  std::string image = disk_.read(name);
  if (image.empty()) {
    image = compile();
    ++counters().kernels_compiled;
    disk_.write(name, image);
  }
  const std::lock_guard lock(mutex_);
  return images_[name] = image;
}

std::vector<std::string> CodeCache::obtain(std::span<const Kernel> kernels, int threads) {
  std::vector<std::string> images(kernels.size());
  std::vector<std::string> sources;
  // Writing CUDA builds expressions, which only one thread may do at a time.
  for (const Kernel& kernel : kernels.first(target_.is_gpu() ? kernels.size() : 0))
    sources.push_back(cuda::emit_kernel(kernel));
  parallel_try(std::ssize(kernels), threads, [&](int64_t i) {
    images[i] = target_.is_gpu() ? obtain(cuda::compiler_version() + sources[i],
                                          [&] { return cuda::compile(sources[i], target_); })
                                 : obtain(to_string(kernels[i]),
                                          [&] { return compile_kernel(kernels[i], target_.isa); });
  });
  return images;
}

}  // namespace supple

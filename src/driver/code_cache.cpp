#include "driver/code_cache.h"

#include <fstream>
#include <iterator>

#include "base/counters.h"
#include "base/digest.h"
#include "base/files.h"
#include "codegen/cpu/compile.h"
#include "codegen/cuda/compile.h"
#include "codegen/cuda/emit_kernel.h"
#include "runtime/thread_pool.h"

namespace supple {
namespace {

namespace fs = std::filesystem;

/// It covers the entry's name too, so that a file under the wrong name is no hit.
std::string checksum(const fs::path& entry, std::string_view image) {
  return digest(entry.filename().string().append(image));
}

/// Empty if the entry is missing or damaged.
std::string read_entry(const fs::path& entry) {
  std::error_code ignored;
  if (!fs::is_regular_file(entry, ignored)) return {};
  std::ifstream file(entry, std::ios::binary);
  std::string stated;
  std::getline(file, stated);
  std::string image(std::istreambuf_iterator<char>(file), {});
  return stated == checksum(entry, image) ? image : std::string();
}

void write_entry(const fs::path& entry, const std::string& image) {
  std::error_code ignored;
  // The entries are code that we run, so a folder that we make is for its owner alone.
  if (fs::create_directories(entry.parent_path(), ignored)) {
    fs::permissions(entry.parent_path(), fs::perms::owner_all, ignored);
  }
  try {
    write_file(entry, checksum(entry, image) + "\n" + image);
  } catch (const Error&) {
    return;  // The next load compiles it again.
  }
}

}  // namespace

std::string CodeCache::obtain(const std::string& text, FunctionRef<std::string()> compile) {
  const std::string name = digest(strformat("{}\n{}\n{}", SUPPLE_GENERATOR_ID, target_, text));
  if (const std::lock_guard lock(mutex_); images_.contains(name)) return images_[name];
  const fs::path entry = folder_ / (name + ".kernel");
  std::string image = folder_.empty() ? "" : read_entry(entry);
  if (image.empty()) {
    image = compile();
    ++counters().kernels_compiled;
    if (!folder_.empty()) write_entry(entry, image);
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

#include "driver/code_cache.h"

#include <exception>
#include <fstream>
#include <iterator>

#include "base/counters.h"
#include "base/digest.h"
#include "base/files.h"
#include "codegen/cpu/compile.h"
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

std::string CodeCache::obtain(const Kernel& kernel) {
  const std::string name = digest(strformat("{}\n{}\n{}", SUPPLE_GENERATOR_ID, isa_, kernel));
  if (const std::lock_guard lock(mutex_); images_.contains(name)) return images_[name];
  const fs::path entry = folder_ / (name + ".kernel");
  std::string image = folder_.empty() ? "" : read_entry(entry);
  if (image.empty()) {
    image = compile_kernel(kernel, isa_);
    ++counters().kernels_compiled;
    if (!folder_.empty()) write_entry(entry, image);
  }
  const std::lock_guard lock(mutex_);
  return images_[name] = image;
}

std::vector<std::string> CodeCache::obtain(std::span<const Kernel> kernels, int threads) {
  std::vector<std::string> images(kernels.size());
  std::vector<std::exception_ptr> errors(kernels.size());
  parallel_for(std::ssize(kernels), threads, [&](int64_t kernel, int /*thread*/) {
    try {
      images[kernel] = obtain(kernels[kernel]);
    } catch (...) {
      errors[kernel] = std::current_exception();
    }
  });
  for (const std::exception_ptr& error : errors) {
    if (error) std::rethrow_exception(error);
  }
  return images;
}

}  // namespace supple

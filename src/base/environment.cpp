#include "base/environment.h"

#include <charconv>
#include <cstdlib>

#include "base/fail.h"

namespace supple {
namespace {

std::string variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

std::filesystem::path cache_dir() {
  if (const auto chosen = variable("SUPPLE_CACHE_DIR"); !chosen.empty()) return chosen;
  if (const auto caches = variable("XDG_CACHE_HOME"); !caches.empty()) return caches + "/supple";
  if (const auto home = variable("HOME"); !home.empty()) return home + "/.cache/supple";
  return {};
}

int threads() {
  const std::string text = variable("SUPPLE_NUM_THREADS");
  if (text.empty()) return 0;
  int count = 0;
  const char* end = text.data() + text.size();
  if (std::from_chars(text.data(), end, count).ptr != end || count < 1) {
    fail("SUPPLE_NUM_THREADS must be a positive integer, not {}", quote(text));
  }
  return count;
}

}  // namespace

Environment read_environment() {
  return {cache_dir(), variable("SUPPLE_DUMP"), variable("SUPPLE_ISA"), threads(),
          variable("SUPPLE_CUDA_PATH")};
}

}  // namespace supple

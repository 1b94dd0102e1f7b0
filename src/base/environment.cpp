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

int positive(const char* name, int otherwise) {
  const std::string text = variable(name);
  if (text.empty()) return otherwise;
  int count = 0;
  const char* end = text.data() + text.size();
  if (std::from_chars(text.data(), end, count).ptr != end || count < 1) {
    fail("{} must be a positive integer, not {}", name, quote(text));
  }
  return count;
}

}  // namespace

Environment read_environment() {
  return {cache_dir(),
          variable("SUPPLE_DUMP"),
          variable("SUPPLE_ISA"),
          positive("SUPPLE_NUM_THREADS", 0),
          variable("SUPPLE_CUDA_PATH"),
          std::int64_t{positive("SUPPLE_CACHE_MB", 256)} << 20,
          variable("SUPPLE_PYTHON")};
}

bool logging_is_asked_for() {
  const std::string text = variable("SUPPLE_LOG");
  return !text.empty() && text != "0";
}

}  // namespace supple

#include "runtime/seed.h"

#include <atomic>
#include <random>

namespace supple {
namespace {

std::int64_t system_seed() {
  std::random_device device;
  return std::uniform_int_distribution<std::int64_t>()(device);
}

std::atomic<std::int64_t (*)()> current_source = system_seed;

}  // namespace

std::int64_t draw_seed() { return current_source.load()(); }

void set_seed_source(std::int64_t (*source)()) { current_source = source; }

}  // namespace supple

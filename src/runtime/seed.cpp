#include "runtime/seed.h"

#include <atomic>
#include <optional>
#include <random>

#include "base/philox.h"

namespace supple {
namespace {

std::int64_t system_seed() {
  std::random_device device;
  return std::uniform_int_distribution<std::int64_t>()(device);
}

std::atomic<std::int64_t (*)()> current_source = system_seed;
std::optional<std::int64_t> fixed_seed;

}  // namespace

std::int64_t draw_seed() { return fixed_seed ? *fixed_seed : current_source.load()(); }

std::int64_t seed_in_sequence(std::int64_t start, std::int64_t position) {
  return fixed_seed.value_or(
      static_cast<std::int64_t>(philox::bits<std::uint64_t>(start, position)));
}

void set_seed_source(std::int64_t (*source)()) { current_source = source; }

void fix_seeds(std::int64_t seed) { fixed_seed = seed; }

}  // namespace supple

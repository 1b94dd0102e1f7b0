#include "runtime/kernel_abi.h"

#include <algorithm>
#include <cmath>

namespace supple {
namespace {

template <double (*Function)(double)>
void unary(double* a, const double* /*b*/, std::int64_t count) {
  std::transform(a, a + count, a, Function);
}

template <double (*Function)(double, double)>
void binary(double* a, const double* b, std::int64_t count) {
  std::transform(a, a + count, b, a, Function);
}

struct NamedHelper {
  std::string_view name;
  MathHelper function;
};

constexpr std::array helpers = {
    NamedHelper{"exp", unary<::exp>},  NamedHelper{"log", unary<::log>},
    NamedHelper{"erf", unary<::erf>},  NamedHelper{"tanh", unary<::tanh>},
    NamedHelper{"sin", unary<::sin>},  NamedHelper{"cos", unary<::cos>},
    NamedHelper{"pow", binary<::pow>}, NamedHelper{"fmod", binary<::fmod>},
};

}  // namespace

const MathHelper* math_helpers() {
  static constexpr auto table = [] {
    std::array<MathHelper, helpers.size()> functions{};
    std::ranges::transform(helpers, functions.begin(), &NamedHelper::function);
    return functions;
  }();
  return table.data();
}

std::optional<int> find_math_helper(std::string_view name) {
  const auto* found = std::ranges::find(helpers, name, &NamedHelper::name);
  if (found == helpers.end()) return std::nullopt;
  return static_cast<int>(found - helpers.begin());
}

}  // namespace supple

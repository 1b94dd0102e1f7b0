#include "runtime/kernel_abi.h"

#include <algorithm>
#include <cmath>

#include "base/number.h"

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
    NamedHelper{"exp", unary<::exp>},        NamedHelper{"log", unary<::log>},
    NamedHelper{"erf", unary<::erf>},        NamedHelper{"tanh", unary<::tanh>},
    NamedHelper{"sin", unary<::sin>},        NamedHelper{"cos", unary<::cos>},
    NamedHelper{"pow", binary<::pow>},       NamedHelper{"fmod", binary<::fmod>},
    NamedHelper{"tan", unary<::tan>},        NamedHelper{"asin", unary<::asin>},
    NamedHelper{"acos", unary<::acos>},      NamedHelper{"atan", unary<::atan>},
    NamedHelper{"sinh", unary<::sinh>},      NamedHelper{"cosh", unary<::cosh>},
    NamedHelper{"asinh", unary<::asinh>},    NamedHelper{"acosh", unary<::acosh>},
    NamedHelper{"atanh", unary<::atanh>},    NamedHelper{"log2", unary<::log2>},
    NamedHelper{"log10", unary<::log10>},    NamedHelper{"log1p", unary<::log1p>},
    NamedHelper{"expm1", unary<::expm1>},    NamedHelper{"erfc", unary<::erfc>},
    NamedHelper{"lgamma", unary<log_gamma>}, NamedHelper{"atan2", binary<::atan2>},
    NamedHelper{"hypot", binary<::hypot>},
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

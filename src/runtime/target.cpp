#include "runtime/target.h"

#include <charconv>

#include "base/fail.h"

namespace supple {

bool Target::runs_on(Target machine) const {
  // A cubin runs on the later minor versions of its own major version.
  return has_all(needs_of(machine.isa), needs_of(isa)) &&
         capability / 10 == machine.capability / 10 && capability <= machine.capability;
}

std::string to_string(Target target) {
  if (target.is_gpu()) return strformat("sm_{}", target.capability);
  if (target.isa == Isa::neon) return "aarch64";
  return target.isa == Isa::avx512 ? "x86-64-v4" : "x86-64-v3";
}

Target parse_target(std::string_view name) {
  constexpr std::string_view prefix = "sm_";
  Target gpu;
  if (name.starts_with(prefix))
    std::from_chars(name.begin() + prefix.size(), name.end(), gpu.capability);
  if (gpu.capability >= oldest_capability && to_string(gpu) == name) return gpu;
  for (const Isa isa : {Isa::avx2, Isa::avx512, Isa::neon}) {
    if (to_string(Target{isa}) == name) return {isa};
  }
  fail(
      "there is no target {}; there are x86-64-v3, x86-64-v4, aarch64, and GPUs from sm_{} on, "
      "such as sm_90",
      quote(name), oldest_capability);
}

}  // namespace supple

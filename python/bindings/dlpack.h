// The parts of the DLPack 1.2 ABI that exchange tensors with no Python call in between.
#pragma once

#include <nanobind/ndarray.h>

#include <cstdint>

namespace supple::dlpack {

using View = nanobind::dlpack::dltensor;

inline constexpr std::int32_t cpu = 1;

struct Version {
  std::uint32_t major = 1;
  std::uint32_t minor = 0;
};

struct Managed {
  Version version;
  void* context = nullptr;
  void (*deleter)(Managed*) = nullptr;
  std::uint64_t flags = 0;
  View view;
};

/// What a type's `__dlpack_c_exchange_api__` points to. The functions return 0, or else have set a
/// Python error.
struct Exchange {
  Version version;
  const void* older;
  const void* allocate;
  int (*share)(void* object, Managed** shared);
  int (*adopt)(Managed* shared, void** object);
  int (*look_at)(void* object, View* view);
};

}  // namespace supple::dlpack

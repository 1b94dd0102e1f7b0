// The parts of the DLPack 1.2 ABI that exchange tensors with no Python call in between.
#pragma once

#include <nanobind/ndarray.h>

#include <cstdint>

namespace supple::dlpack {

using View = nanobind::dlpack::dltensor;

inline constexpr std::int32_t cpu = 1;
inline constexpr std::int32_t cuda = 2;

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
/// Python error, but for `allocate`, which needs no GIL.
struct Exchange {
  Version version;
  const void* older;
  int (*allocate)(View* like, Managed** made, void* context,
                  void (*report)(void* context, const char* kind, const char* message));
  int (*share)(void* object, Managed** shared);
  int (*adopt)(Managed* shared, void** object);
  int (*look_at)(void* object, View* view);
  int (*current_stream)(std::int32_t device_type, std::int32_t ordinal, void** stream);
};

}  // namespace supple::dlpack

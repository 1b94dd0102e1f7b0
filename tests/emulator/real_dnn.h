// The real cuDNN, which plans and compiles for a GPU that it is only told of.
#pragma once

#include "gpu.h"

namespace supple::emulator {

struct RealDnn {
  /// As `cudnnBackendSetAttribute`, but the GPU's description takes the place of cuDNN's handle.
  int set(Handle descriptor, int attribute, int type, int64_t count, const void* values) const;
  /// The heuristic that it finalizes is for that GPU too.
  [[nodiscard]] int finish(Handle descriptor, int kind) const;

  decltype(&cudnnGetProperty) get_property = nullptr;
  decltype(&cudnnBackendCreateDescriptor) create = nullptr;
  decltype(&cudnnBackendDestroyDescriptor) destroy = nullptr;
  decltype(&cudnnBackendSetAttribute) set_attribute = nullptr;
  decltype(&cudnnBackendGetAttribute) get_attribute = nullptr;
  decltype(&cudnnBackendFinalize) finalize = nullptr;
  Handle device = nullptr;
};

/// Null unless SUPPLE_TEST_DNN is sm_80 or sm_90.
const RealDnn* real_dnn();

}  // namespace supple::emulator

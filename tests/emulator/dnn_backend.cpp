// Stands in for cuDNN's backend. With `real_dnn`, each descriptor has a twin there, and that
// decides what is accepted, which engines there are and whether a plan compiles. Only the run is
// emulated.
#include <span>
#include <utility>

#include "dnn.h"
#include "real_dnn.h"

namespace supple::emulator {
namespace {

constexpr int64_t workspace_bytes = 512;

struct DnnHandle {
  Handle stream = nullptr;
};

DnnDescriptor& descriptor_at(Handle handle) { return at<DnnDescriptor>(handle); }

std::vector<Handle> twins_of(const void* handles, int64_t count) {
  std::vector<Handle> twins;
  for (Handle handle : std::span(static_cast<const Handle*>(handles), count))
    twins.push_back(descriptor_at(handle).real);
  return twins;
}

const DnnDescriptor& graph_of(const DnnDescriptor& plan) {
  return plan.linked(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG)
      .linked(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH);
}

bool is_attention(const DnnDescriptor& graph) {
  return graph.all<Handle>(CUDNN_ATTR_OPERATIONGRAPH_OPS).size() > 1;
}

/// Without the real cuDNN there are two engines, and the first is not fit for use.
int64_t read_own(const DnnDescriptor& from, int attribute, int64_t room, void* values) {
  const auto* handles = static_cast<Handle*>(values);
  switch (attribute) {
    case CUDNN_ATTR_ENGINEHEUR_RESULTS:
      if (room > 0) descriptor_at(handles[0]).is_faithful = false;
      return 2;
    case CUDNN_ATTR_ENGINECFG_ENGINE:
      descriptor_at(handles[0]).is_faithful = from.is_faithful;
      return 1;
    case CUDNN_ATTR_ENGINE_NUMERICAL_NOTE:
      *static_cast<int*>(values) = CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC;
      return from.is_faithful ? 0 : 1;
    default: return 1;
  }
}

}  // namespace

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" const char* cudnnGetErrorString(int /*status*/) {
  return "an error in the emulated cuDNN";
}

int cudnnGetProperty(int property, int* value) {
  if (real_dnn() != nullptr) return real_dnn()->get_property(property, value);
  *value = std::array{9, 19, 0}.at(property);
  return 0;
}

int cudnnCreate(Handle* handle) {
  require_context();
  return create(handle, DnnHandle());
}

int cudnnSetStream(Handle handle, Handle stream) {
  at<DnnHandle>(handle).stream = stream;
  return 0;
}

int cudnnBackendCreateDescriptor(int kind, Handle* handle) {
  create(handle, DnnDescriptor{{kind}});
  return real_dnn() != nullptr ? real_dnn()->create(kind, &descriptor_at(*handle).real) : 0;
}

int cudnnBackendDestroyDescriptor(Handle handle) {
  if (real_dnn() != nullptr) real_dnn()->destroy(descriptor_at(handle).real);
  return destroy<DnnDescriptor>(handle);
}

int cudnnBackendSetAttribute(Handle handle, int attribute, int type, int64_t count,
                             const void* values) {
  DnnDescriptor& descriptor = descriptor_at(handle);
  require(!descriptor.is_final, "a finalized descriptor is not changed");
  const bool is_wide = type == CUDNN_TYPE_INT64 || type == CUDNN_TYPE_HANDLE ||
                       type == CUDNN_TYPE_VOID_PTR || type == CUDNN_TYPE_BACKEND_DESCRIPTOR;
  const int64_t narrow = type == CUDNN_TYPE_BOOLEAN ? 1 : 4;
  const bool is_vector = attribute == CUDNN_ATTR_VARIANT_PACK_OVERRIDE_SHAPES ||
                         attribute == CUDNN_ATTR_VARIANT_PACK_OVERRIDE_STRIDES;
  descriptor.set(attribute, is_vector ? static_cast<const void*>(&values) : values,
                 count * (is_wide ? 8 : narrow));
  if (real_dnn() == nullptr) return 0;
  if (type != CUDNN_TYPE_BACKEND_DESCRIPTOR)
    return real_dnn()->set(descriptor.real, attribute, type, count, values);
  return real_dnn()->set(descriptor.real, attribute, type, count,
                         static_cast<const void*>(twins_of(values, count).data()));
}

int cudnnBackendFinalize(Handle handle) {
  DnnDescriptor& descriptor = descriptor_at(handle);
  const int status =
      real_dnn() != nullptr ? real_dnn()->finish(descriptor.real, descriptor.kind) : 0;
  if (status != 0) return status;
  descriptor.is_final = true;
  if (descriptor.kind != CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR ||
      !is_attention(graph_of(descriptor)))
    return 0;
  const bool is_cached =
      descriptor.attributes.contains(CUDNN_ATTR_EXECUTION_PLAN_KERNEL_CACHE) &&
      std::exchange(
          descriptor_at(descriptor.one<Handle>(CUDNN_ATTR_EXECUTION_PLAN_KERNEL_CACHE)).is_filled,
          true);
  counts().attention_plans += is_cached ? 0 : 1;
  return 0;
}

int cudnnBackendGetAttribute(Handle handle, int attribute, int type, int64_t room, int64_t* count,
                             void* values) {
  const DnnDescriptor& from = descriptor_at(handle);
  require(from.is_final, "only finalized descriptors are read");
  const bool gives_descriptors = type == CUDNN_TYPE_BACKEND_DESCRIPTOR;
  if (real_dnn() == nullptr) {
    *count = read_own(from, attribute, room, values);
  } else {
    std::vector<Handle> twins = twins_of(values, gives_descriptors ? room : 0);
    const int status =
        real_dnn()->get_attribute(from.real, attribute, type, room, count,
                                  gives_descriptors ? static_cast<void*>(twins.data()) : values);
    if (status != 0) return status;
  }
  if (attribute == CUDNN_ATTR_ENGINEHEUR_RESULTS && declines()) *count = 0;
  if (attribute == CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE)
    *static_cast<int64_t*>(values) = workspace_bytes;
  for (Handle given : std::span(static_cast<Handle*>(values), gives_descriptors ? room : 0)) {
    descriptor_at(given).attributes = from.attributes;
    descriptor_at(given).is_final = true;
  }
  return 0;
}

int cudnnGetExecutionPlanWorkspaceSize(Handle /*handle*/, Handle plan, Handle pack, size_t* bytes) {
  require(descriptor_at(plan).is_final && descriptor_at(pack).is_final,
          "only finalized descriptors are used");
  *bytes = workspace_bytes;
  return 0;
}

int cudnnBackendExecute(Handle handle, Handle plan, Handle pack) {
  const auto lock = lock_gpu();
  require(is_on_gpu(descriptor_at(pack).one<void*>(CUDNN_ATTR_VARIANT_PACK_WORKSPACE)),
          "a graph has its workspace");
  require(descriptor_at(plan).linked(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG).is_faithful,
          "a graph's engine is fit for use");
  const DnnDescriptor& graph = graph_of(descriptor_at(plan));
  enqueue_graph(at<DnnHandle>(handle).stream, graph, descriptor_at(pack));
  counts().attentions += is_attention(graph) ? 1 : 0;
  return 0;
}

}  // namespace supple::emulator

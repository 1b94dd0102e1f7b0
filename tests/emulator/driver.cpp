// Stands in for the driver of one sm_90.
#include <algorithm>
#include <cstring>
#include <memory>

#include "compiler.h"
#include "gpu.h"
#include "kernels/cuda/grid.h"
#include "threads.h"

namespace supple::emulator {
namespace {

constexpr int out_of_memory = 2;

int queued(Handle stream, std::function<void()> work) {
  const auto lock = lock_gpu();
  enqueue(stream, std::move(work));
  return 0;
}

int wait_for_all() {
  const auto lock = lock_gpu();
  require_context();
  ++counts().waits;
  finish_up_to(queue_position());
  return 0;
}

int allocated(void** address, size_t bytes) {
  const auto lock = lock_gpu();
  require_context();
  *address = allocate(bytes);
  return *address == nullptr ? out_of_memory : 0;
}

template <class Element>
int fill(void* first, Element value, size_t count, Handle stream) {
  return queued(stream, [=] {
    require(is_on_gpu(first) && reinterpret_cast<std::uintptr_t>(first) % sizeof(Element) == 0,
            "a fill is of aligned memory on the GPU");
    std::fill_n(static_cast<Element*>(first), count, value);
  });
}

}  // namespace

int cuInit(unsigned flags) { return static_cast<int>(flags); }

int cuGetErrorString(int status, const char** text) {
  *text = status == out_of_memory ? "out of memory" : "invalid argument";
  return 0;
}

int cuDeviceGetCount(int* count) {
  *count = 1;
  return 0;
}

int cuDeviceGet(int* device, int ordinal) { return *device = ordinal; }

int cuDeviceGetAttribute(int* value, int attribute, int device) {
  *value = attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR ? 9 : 0;
  return device;
}

int cuDevicePrimaryCtxRetain(Handle* context, int device) {
  *context = &counts();
  return device;
}

int cuCtxGetCurrent(Handle* context) {
  *context = context_stack().empty() ? nullptr : context_stack().back();
  return 0;
}

int cuCtxPushCurrent_v2(Handle context) {
  context_stack().push_back(context);
  return 0;
}

int cuCtxPopCurrent_v2(Handle* context) {
  require_context();
  cuCtxGetCurrent(context);
  context_stack().pop_back();
  return 0;
}

int cuCtxSynchronize() { return wait_for_all(); }
int cuStreamSynchronize(Handle /*stream*/) { return wait_for_all(); }

int cuStreamIsCapturing(Handle /*stream*/, int* status) {
  *status = is_capturing() ? 1 : 0;
  return 0;
}

int cuModuleLoadData(Handle* module, const void* image) {
  require_context();
  *module = new std::string(static_cast<const char*>(image));
  return 0;
}

int cuModuleGetFunction(Handle* function, Handle module, const char* name) {
  *function = module;
  return std::strcmp(name, "kernel");
}

int cuModuleUnload(Handle module) {
  delete static_cast<std::string*>(module);
  return 0;
}

int cuLaunchKernel(Handle function, unsigned blocks, unsigned blocks_y, unsigned blocks_z,
                   unsigned x, unsigned y, unsigned z, unsigned shared_bytes, Handle stream,
                   void** arguments, void** extra) {
  const auto lock = lock_gpu();
  require(blocks_y == 1 && blocks_z == 1 && z == 1 && shared_bytes == 0 && extra == nullptr,
          "a launch uses only what is emulated");
  require(blocks > 0 && x * y > 0 && x * y <= Grid::max_block,
          "a launch is not empty, and is within the kernel's bounds");
  const Entry& entry = compile_for_host(*static_cast<std::string*>(function));
  std::vector<std::vector<char>> values;
  for (const Parameter* parameter = entry.parameters; parameter->size > 0;
       ++parameter, ++arguments) {
    const auto* bytes = static_cast<const char*>(*arguments);
    values.emplace_back(bytes, bytes + parameter->size);
  }
  return queued(stream, [=, &entry]() mutable {
    std::vector<void*> addresses;
    for (std::vector<char>& value : values) {
      const void* pointer = entry.parameters[addresses.size()].is_pointer
                                ? *reinterpret_cast<void**>(value.data())
                                : nullptr;
      require(pointer == nullptr || is_on_gpu(pointer),
              "a kernel's pointers are to live memory on the GPU");
      addresses.push_back(value.data());
    }
    run_grid(entry, blocks, {x, y, 1}, addresses.data());
  });
}

int cuMemAlloc_v2(void** address, size_t bytes) {
  require(!is_capturing(), "only a pool gives memory while a graph is captured");
  return allocated(address, bytes);
}

int cuMemFree_v2(void* address) {
  queued(nullptr, [=] { release(address); });
  return wait_for_all();
}

int cuDeviceGetDefaultMemPool(Handle* pool, int device) {
  *pool = &counts().pool_threshold;
  return device;
}

int cuMemPoolSetAttribute(Handle pool, int attribute, void* value) {
  require(attribute == CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, "a pool uses only what is emulated");
  std::memcpy(pool, value, sizeof(std::uint64_t));
  return 0;
}

int cuMemAllocAsync(void** address, size_t bytes, Handle /*stream*/) {
  const auto lock = lock_gpu();
  ++counts().pool_allocations;
  return allocated(address, bytes);
}

int cuMemFreeAsync(void* address, Handle /*stream*/) {
  const auto lock = lock_gpu();
  if (is_capturing()) return 0;  // The graph keeps it.
  return queued(counts().last_stream, [=] { release(address); });
}

int cuMemHostAlloc(void** address, size_t bytes, unsigned flags) {
  const auto lock = lock_gpu();
  require_context();
  require(!is_capturing(), "only a pool gives memory while a graph is captured");
  *address = std::malloc(bytes);
  if ((flags & CU_MEMHOSTALLOC_DEVICEMAP) != 0) share_with_gpu(*address, bytes);
  return 0;
}

int cuMemHostGetDevicePointer_v2(void** on_gpu, void* address, unsigned flags) {
  *on_gpu = address;
  return static_cast<int>(flags);
}

/// Any memory may be pinned, and is then read only when the stream gets there.
int cuMemcpyHtoDAsync_v2(void* to, const void* from, size_t bytes, Handle stream) {
  return queued(stream, [=] {
    require(is_on_gpu(to), "a copy to the GPU goes there");
    std::memcpy(to, from, bytes);
  });
}

int cuMemcpyDtoHAsync_v2(void* to, void* from, size_t bytes, Handle stream) {
  return queued(stream, [=] {
    require(is_on_gpu(from) && !is_on_gpu(to), "a copy from the GPU comes from there");
    std::memcpy(to, from, bytes);
  });
}

int cuMemsetD8Async(void* first, unsigned char value, size_t count, Handle stream) {
  return fill(first, value, count, stream);
}
int cuMemsetD32Async(void* first, unsigned value, size_t count, Handle stream) {
  return fill(first, value, count, stream);
}

int cuEventCreate(Handle* event, unsigned /*flags*/) {
  require_context();
  *event = new int64_t(0);
  return 0;
}

int cuEventRecord(Handle event, Handle /*stream*/) {
  const auto lock = lock_gpu();
  *static_cast<int64_t*>(event) = queue_position();
  return 0;
}

int cuEventSynchronize(Handle event) {
  const auto lock = lock_gpu();
  ++counts().event_waits;
  finish_up_to(*static_cast<int64_t*>(event));
  return 0;
}

}  // namespace supple::emulator

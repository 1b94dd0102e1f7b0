// The emulated GPU: its memory, and the work that waits in its queue. Whatever a real one would
// punish, or leave undefined, ends the process with a message.
#pragma once

#include <functional>
#include <mutex>
#include <string_view>
#include <vector>

#include "counts.h"
#include "kernels/cuda/abi_types.h"
#include "supple/dtype.h"

namespace supple::emulator {

using cuda::Handle;
using std::int64_t;

// The emulator's functions have the types that Supple calls them by.
#define SUPPLE_DECLARE(name, ...) extern "C" int name(__VA_ARGS__);
#define SUPPLE_DRIVER SUPPLE_DECLARE
#define SUPPLE_NVRTC SUPPLE_DECLARE
#define SUPPLE_BLAS SUPPLE_DECLARE
#define SUPPLE_DNN SUPPLE_DECLARE
#define SUPPLE_NEWER_DNN SUPPLE_DECLARE
using cuda::MatmulAlgorithm;
using cuda::MatmulChoice;
#include "kernels/cuda/abi.def"

enum : std::uint16_t {
#define SUPPLE_CONSTANT(name, value) name = (value),
#include "kernels/cuda/abi.def"
};

void require(bool condition, std::string_view rule);

Counts& counts();
/// Whether a test has set SUPPLE_TEST_DECLINE, for the libraries to offer no kernel.
bool declines();
/// Held by each function that touches the GPU's state.
std::unique_lock<std::recursive_mutex> lock_gpu();
/// Whether this thread has made the context current.
void require_context();
std::vector<Handle>& context_stack();

/// Null if it is too large. The memory is aligned to 256 bytes, filled with NaNs, and has guards on
/// both sides. Only queued work can touch it.
void* allocate(size_t bytes);
/// Call it from queued work.
void release(void* address);
/// For host memory that kernels may write.
void share_with_gpu(const void* address, size_t bytes);
bool is_on_gpu(const void* address);

/// The work runs no sooner than something waits for it.
void enqueue(Handle stream, std::function<void()> work);
/// Whether `enqueue` is recording a graph.
bool is_capturing();
/// How much has ever been queued.
int64_t queue_position();
void finish_up_to(int64_t position);

double read(DType dtype, const void* first, int64_t offset);
void write(DType dtype, void* first, int64_t offset, double value);

}  // namespace supple::emulator

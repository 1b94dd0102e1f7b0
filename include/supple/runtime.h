// The C API of `supple::runtime`, which runs `.supple` files and holds no compiler.
//
// Any number of threads may use one program at once. A function that fails leaves the program
// usable, and `supple_last_error` says why it failed.
#ifndef SUPPLE_RUNTIME_H
#define SUPPLE_RUNTIME_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

// NOLINTBEGIN(readability-identifier-naming): C's types are in snake case.

#define SUPPLE_MAX_RANK 16

typedef struct supple_program supple_program;
typedef struct supple_stream supple_stream;

typedef enum supple_status { SUPPLE_OK, SUPPLE_FAILED } supple_status;

/// One of the constants below. A bool is one byte.
typedef int32_t supple_dtype;
enum {
  SUPPLE_BOOL,
  SUPPLE_U8,
  SUPPLE_I8,
  SUPPLE_I16,
  SUPPLE_I32,
  SUPPLE_I64,
  SUPPLE_F16,
  SUPPLE_BF16,
  SUPPLE_F32,
  SUPPLE_F64
};

/// An input or an output as the model declares it. It lives as long as the program.
typedef struct supple_info {
  const char* name;
  supple_dtype dtype;
  size_t rank;
  int64_t shape[SUPPLE_MAX_RANK];           ///< -1 where the size changes from call to call.
  const char* size_names[SUPPLE_MAX_RANK];  ///< There, one such as "batch". Elsewhere null.
} supple_info;

/// A tensor in host memory, which is only read. An i32 one may stand for an i64 input.
typedef struct supple_input {
  supple_dtype dtype;
  size_t rank;
  const int64_t* shape;
  const void* data;
  const int64_t* strides;  ///< In elements, or null for row-major.
} supple_input;

/// A row-major result. Start it as zeros, and the runtime allocates it. Or set `buffer` and
/// `capacity`, and it is written there. Either way it may be used again for the next call.
typedef struct supple_output {
  void* buffer;     ///< Aligned for the dtype, and apart from the call's other tensors.
  size_t capacity;  ///< In bytes.

  // The runtime sets the rest.
  supple_dtype dtype;
  size_t rank;
  int64_t shape[SUPPLE_MAX_RANK];
  size_t bytes;
  void* data;   ///< `buffer`, or else memory that lasts until the next run or `supple_free_output`.
  void* owner;  ///< Private.
} supple_output;

// NOLINTEND(readability-identifier-naming)

/// The message of this thread's latest failure. It lasts until the next one.
const char* supple_last_error(void);

/// The file holds machine code, so trust it as you would a shared library. It is copied, so it
/// may change afterwards. `threads` is the most that one call uses, or 0 for the default.
/// `device` is "cpu", "cuda" or one such as "cuda:1", or null for "cpu".
supple_status supple_load(const char* path, int threads, const char* device,
                          supple_program** program);
/// No call may be in progress. Outputs outlive the program. Null is ignored.
void supple_free_program(supple_program* program);

size_t supple_input_count(const supple_program* program);
size_t supple_output_count(const supple_program* program);
/// Null past the last one. The inputs are one array, and so are the outputs.
const supple_info* supple_input_info(const supple_program* program, size_t position);
const supple_info* supple_output_info(const supple_program* program, size_t position);

/// If it fails, the outputs have no data, and their buffers may have been written in part. An
/// output's `data` from the run before may be an input, unless it is in a `buffer`.
supple_status supple_run(const supple_program* program, const supple_input* inputs,
                         size_t input_count, supple_output* outputs, size_t output_count);
/// Frees the memory that the runtime allocated for it, if any.
void supple_free_output(supple_output* output);

/// What a call would need, without running it. It frees the outputs and sets their types and
/// `bytes`. Unless `workspace_bytes` is null, it gets the working memory of that one call. Only an
/// integer input of rank 0 needs data. It fails for a model that has control flow, random numbers
/// or sizes that depend on data.
supple_status supple_measure(const supple_program* program, const supple_input* inputs,
                             size_t input_count, supple_output* outputs, size_t output_count,
                             size_t* workspace_bytes);
/// Frees the working memory that is kept between calls, but for that of calls in progress.
void supple_release_memory(const supple_program* program);

/// Starts a stream of calls, in which the output `outputs[i]` of each becomes the input `inputs[i]`
/// of the next. Those start as zeros, or empty along an axis that grows. A stream takes one call at
/// a time, shares the program's weights, and may outlive it.
supple_status supple_carry(const supple_program* program, const char* const* outputs,
                           const char* const* inputs, size_t count, supple_stream** stream);
/// `supple_run` with the inputs and the outputs that are not carried, in the program's order. Given
/// all of the program's inputs, it starts from those instead. If it fails, the state is as it was.
supple_status supple_step(supple_stream* stream, const supple_input* inputs, size_t input_count,
                          supple_output* outputs, size_t output_count);
/// Forgets the state. Null is ignored, here and in the next.
void supple_reset(supple_stream* stream);
void supple_free_stream(supple_stream* stream);

#ifdef __cplusplus
}
#endif

#endif

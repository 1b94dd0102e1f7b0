// Copies the bytes of a dense vector to the result, which may have another dtype of that width.
#include <cstring>

#include "kernels/table.h"

namespace supple {

extern const CpuKernel copy_on_cpu = {.run = [](const Invocation& call, const Workers& /*unused*/) {
  std::memcpy(call.data(call.result()), call.data(call.operand(0)),
              call.extent(call.result(), 0) * size_of(call.result().dtype));
}};

}  // namespace supple

#include "codegen/cuda/compile.h"

#include <array>
#include <vector>

#include "kernels/cuda/abi.h"

namespace supple::cuda {
namespace {

struct Header {
  const char* name;
  const char* text;
};

constexpr std::array headers = {
#include "cuda_headers.inc"
};

std::string log_of(Handle program) {
  size_t size = 0;
  nvrtc().nvrtcGetProgramLogSize(program, &size);
  std::string log(size, '\0');
  nvrtc().nvrtcGetProgramLog(program, log.data());
  return log.c_str();
}

}  // namespace

std::string compile(const std::string& source, Target target) {
  const Nvrtc& api = nvrtc();
  std::vector<const char*> names;
  std::vector<const char*> texts;
  for (const auto& [name, text] : headers) {
    names.push_back(name);
    texts.push_back(text);
  }
  Handle program = nullptr;
  api.nvrtcCreateProgram(&program, source.c_str(), "kernel.cu", static_cast<int>(headers.size()),
                         texts.data(), names.data());
  const std::shared_ptr<void> owner(program,
                                    [&](Handle done) { api.nvrtcDestroyProgram.unchecked(&done); });

  const std::string architecture = strformat("--gpu-architecture={}", target);
  // Each source op rounds, so no product is fused into a sum.
  const std::array options = {architecture.c_str(), "--std=c++17", "--fmad=false",
                              "--device-as-default-execution-space"};
  if (api.nvrtcCompileProgram.unchecked(program, static_cast<int>(options.size()),
                                        options.data()) != 0)
    fail("{} cannot compile a kernel for {}: {}", compiler_version(), target, log_of(program));
  size_t size = 0;
  api.nvrtcGetCUBINSize(program, &size);
  std::string image(size, '\0');
  api.nvrtcGetCUBIN(program, image.data());
  return image;
}

std::string compiler_version() {
  int major = 0;
  int minor = 0;
  nvrtc().nvrtcVersion(&major, &minor);
  return strformat("NVRTC {}.{}", major, minor);
}

}  // namespace supple::cuda

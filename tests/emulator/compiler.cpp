// Stands in for NVRTC, and has the real one compile each source for sm_80 and sm_90.
#include "compiler.h"

#include <dlfcn.h>

#include <filesystem>
#include <fstream>
#include <map>
#include <sstream>

#include "gpu.h"
#include "real_library.h"

namespace supple::emulator {
namespace {

namespace fs = std::filesystem;

/// Ends each name and each text in an image.
constexpr char separator = '\f';
constexpr int compilation_failed = 6;

struct Program {
  Handle real = nullptr;
  std::string image;
};

Program& program_at(Handle handle) { return *static_cast<Program*>(handle); }

template <class Function>
Function* real(Function& /*ours*/, const char* name) {
  static void* const library = open_real_nvrtc();
  return reinterpret_cast<Function*>(dlsym(library, name));
}

#define SUPPLE_REAL(name) real(name, #name)

}  // namespace

const Entry& compile_for_host(const std::string& image) {
  static auto& known = *new std::map<std::string, const Entry*>();
  if (known.contains(image)) return *known[image];
  std::string name = fs::temp_directory_path() / "supple-emulator-XXXXXX";
  require(mkdtemp(name.data()) != nullptr, "it has a temporary folder");
  const fs::path folder = name;
  std::istringstream files(image);
  for (std::string text;
       std::getline(files, name, separator) && std::getline(files, text, separator);) {
    fs::create_directories((folder / name).parent_path());
    if (name != "ptx.cuh") std::ofstream(folder / name) << text;
  }
  std::ostringstream command;
  const fs::path ours = SUPPLE_ROOT "/tests/emulator/device";
  command << SUPPLE_HOST_COMPILER
      " -std=c++17 -w -pipe -shared -fPIC -nostdlib -fvisibility=hidden -mf16c -fwrapv"
          << " -fno-threadsafe-statics -fsanitize=alignment,bounds "
             "-fsanitize-undefined-trap-on-error -I"
          << folder << " -I" << ours << " -x c++ " << ours / "host.cuh" << " -o "
          << folder / "kernel.so";
  require(std::system(command.str().c_str()) == 0, "the kernel compiles for the host");
  void* library = dlopen((folder / "kernel.so").c_str(), RTLD_NOW);
  require(library != nullptr, "the kernel links");
  fs::remove_all(folder);
  return *(known[image] = reinterpret_cast<const Entry* (*)()>(dlsym(library, "find_entry"))());
}

// NOLINTBEGIN(readability-identifier-naming)
extern "C" const char* nvrtcGetErrorString(int /*status*/) {
  return "an error in the emulated NVRTC";
}
// NOLINTEND(readability-identifier-naming)

/// No real version has this number, so these images never meet real ones in a cache.
int nvrtcVersion(int* major, int* minor) { return *major = *minor = 0; }

int nvrtcCreateProgram(Handle* made, const char* source, const char* name, int count,
                       const char* const* texts, const char* const* names) {
  auto* program = new Program{.image = std::string("kernel.cu") + separator + source + separator};
  for (int i = 0; i < count; ++i)
    program->image += std::string(names[i]) + separator + texts[i] + separator;
  *made = program;
  return SUPPLE_REAL(nvrtcCreateProgram)(&program->real, source, name, count, texts, names);
}

int nvrtcCompileProgram(Handle program, int count, const char* const* given) {
  std::vector<const char*> options(given, given + count);
  require(std::string_view(options.at(0)).starts_with("--gpu-architecture="),
          "the architecture is the first option");
  for (const char* architecture : {"--gpu-architecture=sm_80", "--gpu-architecture=sm_90"}) {
    options[0] = architecture;
    if (SUPPLE_REAL(nvrtcCompileProgram)(program_at(program).real, count, options.data()) != 0)
      return compilation_failed;
  }
  return 0;
}

int nvrtcGetProgramLogSize(Handle program, size_t* size) {
  return SUPPLE_REAL(nvrtcGetProgramLogSize)(program_at(program).real, size);
}

int nvrtcGetProgramLog(Handle program, char* log) {
  return SUPPLE_REAL(nvrtcGetProgramLog)(program_at(program).real, log);
}

int nvrtcGetCUBINSize(Handle program, size_t* size) {
  *size = program_at(program).image.size() + 1;
  return 0;
}

int nvrtcGetCUBIN(Handle program, char* image) {
  const std::string& text = program_at(program).image;
  image[text.copy(image, text.size())] = '\0';
  return 0;
}

int nvrtcDestroyProgram(Handle* program) {
  const std::unique_ptr<Program> done(&program_at(*program));
  return SUPPLE_REAL(nvrtcDestroyProgram)(&done->real);
}

}  // namespace supple::emulator

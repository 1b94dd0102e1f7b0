// libFuzzer's entry for each of our readers. The extension of the file that `FUZZED_FILE` names
// picks the reader. Any input may be refused, but none may crash or break an invariant.
#include <cstdlib>
#include <fstream>

#include "cli/npy.h"
#include "driver/model_file.h"
#include "supple/supple.h"

namespace {

void allow_refusal(supple::FunctionRef<void()> work) {
  try {
    work();
  } catch (const supple::Error& error) {
    if (std::string_view(error.what()).find("internal error, please") != std::string_view::npos)
      throw;
  }
}

}  // namespace

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name.
extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  static const std::filesystem::path path = std::getenv("FUZZED_FILE");
  std::ofstream(path, std::ios::binary).write(data, static_cast<std::streamsize>(size));
  if (path.extension() == ".npy") {
    allow_refusal([] { supple::cli::read_npy(path); });
    return 0;
  }
  // Its code is loaded and never run, as that is trusted.
  if (path.extension() == ".supple") allow_refusal([] { supple::load(path, {.threads = 1}); });
  allow_refusal([] { supple::read_model(path, nullptr); });
  return 0;
}

// libFuzzer's entry for each of our readers. The extension of the file that `FUZZED_FILE` names
// picks the reader. Any input may be refused, but none may crash or break an invariant.
#include <cstdlib>
#include <fstream>

#include "cli/npy.h"
#include "driver/model_file.h"
#include "supple/supple.h"

namespace {

void allow_refusal(std::string_view input, supple::FunctionRef<void()> work) {
  // A refusal may quote the input, and the fuzzer learns to put these words there.
  const auto reports_a_bug = [](std::string_view text) {
    return text.find("internal error, please") != std::string_view::npos;
  };
  try {
    work();
  } catch (const supple::Error& error) {
    if (reports_a_bug(error.what()) && !reports_a_bug(input)) throw;
  }
}

}  // namespace

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name.
extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  static const std::filesystem::path path = std::getenv("FUZZED_FILE");
  std::ofstream(path, std::ios::binary).write(data, static_cast<std::streamsize>(size));
  if (path.extension() == ".npy") {
    allow_refusal({data, size}, [] { supple::cli::read_npy(path); });
    return 0;
  }
  // Its code is loaded and never run, as that is trusted.
  if (path.extension() == ".supple")
    allow_refusal({data, size}, [] { supple::load(path, {.threads = 1}); });
  allow_refusal({data, size}, [] { supple::read_model(path, nullptr); });
  return 0;
}

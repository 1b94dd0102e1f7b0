#include "driver/model_file.h"

#include <algorithm>
#include <cctype>

#include "base/counters.h"
#include "base/files.h"
#include "formats/onnx/import.h"
#include "ir/parse.h"
#include "ir/print.h"

namespace supple {
namespace {

std::string extension_of(const std::filesystem::path& path) {
  std::string extension = path.extension();
  for (char& c : extension) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  return extension;
}

}  // namespace

Graph read_model(const std::filesystem::path& path) {
  const MappedFile file = map_file(path);
  const std::string extension = extension_of(path);
  if (extension != ".onnx" && extension != ".sir") {
    fail("cannot read {}: Supple reads .onnx and .sir files", path.string());
  }
  Graph graph = extension == ".sir" ? parse(file.bytes, path) : onnx::import_model(file, path);
  ++counters().captures;
  return graph;
}

void write_model(const Graph& graph, const std::filesystem::path& path) {
  if (extension_of(path) != ".sir")
    fail("cannot write {}: Supple writes .sir files", path.string());
  write_file(path, print(graph, {.origins = true}));
}

}  // namespace supple

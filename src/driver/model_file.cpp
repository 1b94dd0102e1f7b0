#include "driver/model_file.h"

#include <algorithm>
#include <cctype>

#include "base/counters.h"
#include "base/files.h"
#include "formats/aten/archive.h"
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

void refuse_host_calls(const Graph& graph) {
  for (const Node& node : graph.nodes()) {
    if (const auto& host = node.attributes.host)
      fail("{}: cannot save {}, which PyTorch runs for us", node.origin, host->name);
    for (const Region& region : node.regions) refuse_host_calls(*region);
  }
}

}  // namespace

Graph read_model(const std::filesystem::path& path) {
  const MappedFile file = map_file(path);
  const std::string extension = extension_of(path);
  Graph graph;
  if (extension == ".onnx") {
    graph = onnx::import_model(file, path);
  } else if (extension == ".pt2") {
    graph = aten::import_archive(file, path);
  } else if (extension == ".sir") {
    graph = parse(file.bytes, path);
  } else {
    fail("cannot read {}: Supple reads .onnx, .pt2 and .sir files", path.string());
  }
  ++counters().captures;
  return graph;
}

void write_model(const Graph& graph, const std::filesystem::path& path) {
  if (extension_of(path) != ".sir")
    fail("cannot write {}: Supple writes .sir files", path.string());
  refuse_host_calls(graph);
  write_file(path, print(graph, {.origins = true}));
}

}  // namespace supple

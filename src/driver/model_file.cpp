#include "driver/model_file.h"

#include <algorithm>
#include <cctype>
#include <fstream>
#include <map>

#include "base/counters.h"
#include "base/log.h"
#include "base/mistaken_files.h"
#include "driver/program_file.h"
#include "formats/aten/archive.h"
#include "formats/mlir/export.h"
#include "formats/onnx/export/export.h"
#include "formats/onnx/import.h"
#include "ir/parse.h"
#include "ir/print.h"
#include "ir/transplant.h"
#include "library/descriptor.h"
#include "passes/export/narrow_weights.h"

namespace supple {
namespace {

/// Names an effect before any op that merely uses its result.
void refuse_effects(const Graph& graph, Format format, const onnx::Source& source) {
  for (const Node& node : graph.nodes()) {
    if (const auto& host = node.attributes.host; host && !source.kept.contains(host))
      fail("{}: cannot save {}, which PyTorch runs for us", node.origin, host->name);
    if ((node.op == Op::seed || node.op == Op::next_seed) &&
        (format == Format::onnx || format == Format::mlir))
      fail("{}: seed: cannot export an op that draws random numbers", node.origin);
    for (const Region& region : node.regions) refuse_effects(*region, format, source);
  }
}

/// Only a `.supple` file says which tensors stand for strings and maps.
void refuse_classical(const Graph& graph, Format format, const onnx::Source& source) {
  constexpr std::string_view advice =
      "save a .supple file, or use `supple convert` from ONNX to ONNX, which keeps such nodes";
  if (const Labels* labels = source.labels.get()) {
    const bool has_maps = !labels->maps.empty();
    fail("cannot export {}, which holds {}: {}",
         quote(has_maps ? labels->maps[0].first : labels->string_values.at(0)),
         has_maps ? "maps" : "strings", advice);
  }
  for (const Node& node : graph.nodes()) {
    const library::Descriptor* descriptor = library::descriptor_of(node.op);
    if (format != Format::sir &&
        (descriptor == &library::trees || descriptor == &library::coupling))
      fail("{}: cannot export it: {}", place_of(node), advice);
  }
}

}  // namespace

Format format_of(const std::filesystem::path& path) {
  static const std::map<std::string, Format> formats = {{".onnx", Format::onnx},
                                                        {".pt2", Format::pt2},
                                                        {".sir", Format::sir},
                                                        {".mlir", Format::mlir},
                                                        {".supple", Format::supple}};
  std::string extension = path.extension();
  for (char& c : extension) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  const auto found = formats.find(extension);
  return found == formats.end() ? Format::other : found->second;
}

Format format_of_bytes(std::string_view bytes) {
  return bytes.starts_with("PK\3\4") ? Format::pt2 : Format::onnx;
}

Format format_to_read(const std::filesystem::path& path) {
  std::error_code ignored;  // Reading reports it.
  const Format named = format_of(path);
  if (named != Format::other || !std::filesystem::is_regular_file(path, ignored)) return named;
  std::string start(8, '\0');
  std::ifstream(path, std::ios::binary).read(start.data(), std::ssize(start));
  return format_of_bytes(start);
}

Graph read_model(const MappedFile& file, Format format, const std::filesystem::path& path,
                 onnx::Source* source) {
  if (format != Format::supple && file.bytes.starts_with("\x89SUPPLE")) {
    fail(
        "cannot read {}: it is a saved program, which holds machine code: if you trust it, load "
        "it from a file whose name ends in .supple",
        path.empty() ? "the model" : path.string());
  }
  Graph graph = [&] {
    switch (format) {
      case Format::onnx: return onnx::import_model(file, path, source);
      case Format::pt2: return aten::import_archive(file, path);
      case Format::sir: return parse(file.bytes, path);
      case Format::supple:
        return at_place([&] { return "cannot read " + path.string(); },
                        [&] { return saved_graph(saved::SavedProgram(file), source); });
      default:
        fail("cannot read {}: Supple reads .onnx, .pt2, .supple and .sir files", path.string());
    }
  }();
  ++counters().captures;
  log_event(path.empty()
                ? "a capture, by reading a model's bytes"
                : strformat("{}: a capture, by reading the file", path.filename().string()));
  return graph;
}

Graph read_model(const std::filesystem::path& path, onnx::Source* source) {
  return read_file(path, [&](const MappedFile& file) {
    return read_model(file, format_to_read(path), path, source);
  });
}

void check_target(const std::filesystem::path& path, const SaveOptions& options) {
  const Format format = format_of(path);
  if (format == Format::other || format == Format::pt2)
    fail("cannot write {}: Supple writes .onnx, .mlir, .supple and .sir files", path.string());
  if (format != Format::supple && !options.targets.empty())
    fail("cannot write {} for a target: only a .supple file holds code", path.string());
  for (const std::string& target : options.targets) parse_target(target);
  if (format == Format::onnx) onnx::check_export_opset(options.opset);
}

std::string serialize_model(const Graph& graph, const Program::State& compiled) {
  refuse_effects(graph, Format::supple, compiled.metadata);
  std::string bytes;
  for (const MappedFile& piece : encode_program(graph, {}, compiled.metadata, {}, &compiled))
    bytes += piece.bytes;
  return bytes;
}

void write_model(const Graph& graph, const std::filesystem::path& path, const SaveOptions& options,
                 const onnx::Source& source, const PipelineOptions& passes,
                 const Program::State* compiled) {
  check_target(path, options);
  const Format format = format_of(path);
  refuse_effects(graph, format, source);
  if (format != Format::supple) refuse_classical(graph, format, source);
  if (format == Format::sir) return write_file(path, print(graph, {.origins = true}));
  if (format == Format::supple) {
    const std::vector<MappedFile> pieces =
        encode_program(graph, options.targets, source,
                       {.disabled_passes = passes.disabled,
                        .unread_padding = passes.has_unread_padding || source.has_unread_padding},
                       compiled);
    FileContents file{.path = path, .is_synced = true};
    for (const MappedFile& piece : pieces) file.pieces.push_back(piece.bytes);
    return write_files({&file, 1});
  }
  PipelineOptions suited = passes;
  suited.keeps_dynamic_lists = format == Format::onnx;
  const Graph plain =
      narrow_weights(Pipeline(suited).prepare_export(with_own_sizes(graph)), source.weight_dtypes);
  if (format == Format::mlir) return write_file(path, mlir::export_module(plain));
  onnx::export_model(plain, source, path, {.opset = options.opset});
}

}  // namespace supple

// The field numbers are those of onnx.proto.
#include "formats/onnx/export/export.h"

#include <algorithm>
#include <deque>

#include "base/fail.h"
#include "formats/onnx/export/guards.h"
#include "formats/onnx/export/legalize.h"
#include "formats/onnx/export/quantized.h"
#include "formats/onnx/import.h"
#include "formats/onnx/versions.h"

namespace supple::onnx {
namespace {

/// Shape inference reads small constants, so they stay in the model's own file.
constexpr size_t min_external_bytes = 1024;
constexpr int64_t external_alignment = 4096;

Fields info_of(const Source& source, const std::string& name, const Type& type) {
  const auto stated = source.stated_types.find(name);
  const auto note = source.notes.find(name);
  return (stated == source.stated_types.end() ? describe(type) : stated->second) +
         (note == source.notes.end() ? "" : note->second);
}

void draft_graph(const Graph& graph, const Source& source, int64_t opset, Draft& draft) {
  Exporter out(graph, draft, opset, source);
  for (const Input& input : graph.inputs()) {
    if (input.name.empty()) fail("an input has no name, which ONNX needs");
    draft.add_input(input.name, info_of(source, input.name, signature_of(input)));
    out.sizes().bind_axes(input.name, input.declared.shape);
    out.define(input.value, input.name);
    if (input.symbol) out.sizes().bind_value(input.name, *input.symbol);
  }
  Guards guards(graph);
  guards.guard_input(out);
  out.add_nodes();
  bool is_guarded = !guards.has_late_checks();
  for (const auto& [name, value] : graph.outputs()) {
    if (name.empty()) fail("an output has no name, which ONNX needs");
    const auto same = std::ranges::find(graph.inputs(), value, &Input::value);
    const bool is_an_input = same != graph.inputs().end() && same->name == name;
    is_guarded = is_guarded || !is_an_input;
    draft.add_output(is_an_input ? name : guards.guarded_result(out, value), name,
                     info_of(source, name, value.type()));
  }
  if (!is_guarded) fail("ONNX cannot keep the model's checks, as each output is an input");
}

Fields model_header(const Source& source, int64_t opset) {
  Fields header = field(1, std::max(ir_version_for(opset), source.ir_version)) +
                  field(2, "supple") + field(3, SUPPLE_VERSION) + source.model_fields +
                  field(8, field(1, "") + field(2, opset));
  for (const auto& [domain, version] : source.domains) {
    const bool is_used =
        std::ranges::any_of(source.kept | std::views::values, [&](const KeptNode& node) {
          return node.domain == domain || node.fields.find(domain) != Fields::npos;
        });
    if (is_used || !source.functions.empty())
      header += field(8, field(1, domain) + field(2, version));
  }
  return header + source.functions;
}

/// The weights as fields of the graph. Their data is not copied.
class WeightWriter {
 public:
  WeightWriter(std::filesystem::path external, bool is_split)
      : external_{std::move(external)}, is_split_(is_split) {}

  void add(const Weight& weight) {
    const std::string_view data = weight.data.bytes;
    Fields tensor = weight.description + field(8, weight.name);
    if (is_split_ && data.size() >= min_external_bytes) {
      const int64_t offset = round_up(external_bytes_, external_alignment);
      external_.pieces.push_back(owned_.emplace_back(offset - external_bytes_, '\0'));
      external_.pieces.push_back(data);
      external_bytes_ = offset + std::ssize(data);
      tensor += entry("location", external_.path.filename()) +
                entry("offset", std::to_string(offset)) +
                entry("length", std::to_string(data.size())) + field(14, 1);
      pieces_.push_back(owned_.emplace_back(field(5, tensor)));
      return;
    }
    if (!data.empty()) tensor += field_header(9, data.size());
    pieces_.push_back(owned_.emplace_back(field_header(5, tensor.size() + data.size()) + tensor));
    pieces_.push_back(data);
  }

  void write(const std::filesystem::path& path, const Fields& header, const Fields& graph) {
    size_t length = graph.size();
    for (const std::string_view piece : pieces_) length += piece.size();
    const Fields start = header + field_header(7, length);
    pieces_.insert(pieces_.begin(), {start, graph});
    std::vector<FileContents> files = {{path, pieces_}};
    if (external_bytes_ > 0) files.insert(files.begin(), external_);
    write_files(files);
  }

 private:
  static Fields entry(std::string_view key, const std::string& value) {
    return field(13, field(1, key) + field(2, value));
  }

  FileContents external_;
  bool is_split_;
  int64_t external_bytes_ = 0;
  std::deque<std::string> owned_;
  std::vector<std::string_view> pieces_;
};

}  // namespace

void check_export_opset(int64_t opset) {
  if (opset < oldest_export_opset || opset > newest_opset)
    fail("Supple writes opsets {} to {}, not {}", oldest_export_opset, newest_opset, opset);
}

void export_model(const Graph& graph, const Source& source, const std::filesystem::path& path,
                  const ExportOptions& options) {
  check_export_opset(options.opset);
  std::unordered_set<Name> reserved = source.names;
  for (const Input& input : graph.inputs()) reserved.insert(input.name);
  for (const Output& output : graph.outputs()) reserved.insert(output.name);
  Catalogue catalogue(std::move(reserved));
  Draft draft(catalogue);
  Source completed = source;
  const Graph plain = spell_quantized_ops(graph, options.opset, completed);
  draft_graph(legalize(plain, options.opset), completed, options.opset, draft);

  const bool is_named = !only_fields(source.graph_fields, {2}).empty();
  const Fields body = draft.serialize() + (is_named ? "" : field(2, "main")) + source.graph_fields;
  const Fields header = model_header(completed, options.opset);
  const std::vector<Weight> weights = catalogue.needed_weights();
  size_t bytes = header.size() + body.size();
  for (const Weight& weight : weights)
    bytes += weight.data.bytes.size() + weight.description.size() + 64;
  WeightWriter writer(path.string() + ".data", std::cmp_greater(bytes, options.max_file_bytes));
  for (const Weight& weight : weights) writer.add(weight);
  writer.write(path, header, body);
}

}  // namespace supple::onnx

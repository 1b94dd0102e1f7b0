#include "passes/pipeline.h"

#include <algorithm>
#include <array>

#include "base/clock.h"
#include "base/digest.h"
#include "base/files.h"
#include "base/memory.h"
#include "ir/constant.h"
#include "ir/print.h"
#include "ir/rewrite.h"
#include "ir/verify.h"
#include "passes/export/expand_attention.h"
#include "passes/export/expand_gradients.h"
#include "passes/export/raise_convolutions.h"
#include "passes/export/raise_quantized.h"
#include "passes/export/split_heads_once.h"
#include "passes/gpu/fuse_epilogues.h"
#include "passes/gpu/lower_gpu_library_ops.h"
#include "passes/gpu/lower_gpu_masks.h"
#include "passes/gpu/narrow_products.h"
#include "passes/gpu/transpose_filters.h"
#include "passes/lower/expand_composites.h"
#include "passes/lower/expand_convolutions.h"
#include "passes/lower/factor_masks.h"
#include "passes/lower/group_query_heads.h"
#include "passes/lower/isolate_outputs.h"
#include "passes/lower/keep_channels_last.h"
#include "passes/lower/lower_convolutions.h"
#include "passes/lower/lower_library_ops.h"
#include "passes/lower/pack_filters.h"
#include "passes/lower/sink_into_pieces.h"
#include "passes/lower/split_groups.h"
#include "passes/padding/clear_padding.h"
#include "passes/padding/demand.h"
#include "passes/padding/hoist_slices.h"
#include "passes/padding/skip_padding.h"
#include "passes/simplify/delay_dequantize.h"
#include "passes/simplify/eliminate_common_subexpressions.h"
#include "passes/simplify/eliminate_trivial_split.h"
#include "passes/simplify/fold_constants.h"
#include "passes/simplify/fold_convolution_scales.h"
#include "passes/simplify/fold_views.h"
#include "passes/simplify/merge_sibling_matmuls.h"
#include "passes/simplify/recognize_attention.h"
#include "passes/simplify/recognize_gelu.h"
#include "passes/simplify/recognize_layer_norm.h"
#include "passes/simplify/remove_dead_code.h"
#include "passes/simplify/remove_empty.h"
#include "passes/simplify/simplify_arithmetic.h"
#include "passes/simplify/unpack_static_lists.h"
#include "passes/weights/lower_precision.h"
#include "passes/weights/lower_quantized.h"
#include "passes/weights/pack_weights.h"
#include "passes/weights/screen_heads.h"
#include "passes/weights/snapshot_constants.h"
#include "passes/weights/transform_filters.h"
#include "passes/weights/widen_products.h"

namespace supple {
namespace {

enum Need : std::uint8_t { optional, required };

struct Pass {
  std::string_view name;
  Graph (*run)(const Graph&, const PipelineOptions&);
  Need need;
  /// If set, the pass can change only a graph that has such a node. Each pass copies the graph, so
  /// leaving out those with nothing to do is much of what makes a load quick.
  bool (*concerns)(const Node&) = nullptr;
};

template <Op... Ops>
bool is_one_of(const Node& node) {
  return ((node.op == Ops) || ...);
}

bool takes_list(const Node& node) { return has_trait(node.op, trait::takes_list); }
bool takes_masks(const Node& node) { return first_mask(node.op).has_value(); }
bool is_composite(const Node& node) { return has_trait(node.op, trait::composite); }

bool has_empty_result(const Node& node) {
  return std::ranges::any_of(node.types, [](const Type& type) {
    return std::ranges::any_of(type.shape, [](Expr size) { return size.range().high <= 0; });
  });
}

bool is_half_product(const Node& node) {
  return node.op == Op::matmul && is_half(node.types[0].dtype);
}

bool has_groups(const Node& node) { return node.op == Op::convolve && node.attributes.groups > 1; }

/// Folding starts from an op on constants, or from the widening of a weight.
bool may_fold(const Node& node) {
  if (node.op == Op::input || node.op == Op::from_panels || node.types.size() != 1 ||
      constant_of(node) != nullptr)
    return false;
  const auto is_known = [](Value operand) { return !operand || constant_of(operand) != nullptr; };
  return is_widening(node) ||
         (std::ranges::all_of(node.operands, is_known) && static_dims(node.types[0].shape));
}

bool has_such_node(const Graph& graph, bool (*concerns)(const Node&)) {
  return std::ranges::any_of(graph.nodes(), [&](const Node& node) {
    return concerns(node) || std::ranges::any_of(node.regions, [&](const Region& region) {
             return has_such_node(*region, concerns);
           });
  });
}

template <Graph (*Run)(const Graph&)>
Graph plain(const Graph& graph, const PipelineOptions& /*options*/) {
  return Run(graph);
}

Graph pack(const Graph& graph, const PipelineOptions& options) {
  return pack_weights(graph, options.panel_width);
}

Graph pack_live_filters(const Graph& graph, const PipelineOptions& options) {
  return pack_filters(graph, options.panel_width);
}

Graph round_weights(const Graph& graph, const PipelineOptions& options) {
  return lower_precision(
      graph, options.precision == Precision::unchanged ? Precision::bf16 : options.precision);
}

Graph unpack(const Graph& graph, const PipelineOptions& options) {
  return unpack_static_lists(graph, options.keeps_dynamic_lists);
}

constexpr std::array passes = {
    Pass{"clear-padding", plain<clear_padding>, required},
    Pass{"delay-dequantize", plain<delay_dequantize>, optional,
         is_one_of<Op::dequantize, Op::nibbles>},
    Pass{"eliminate-common-subexpressions", plain<eliminate_common_subexpressions>, optional},
    Pass{"eliminate-trivial-split", plain<eliminate_trivial_split>, optional, takes_list},
    Pass{"expand-attention", plain<expand_attention>, required},
    Pass{"expand-composites", plain<expand_composites>, required, is_composite},
    Pass{"expand-convolutions", plain<expand_convolutions>, required, is_one_of<Op::conv>},
    Pass{"expand-gradients", plain<expand_gradients>, required,
         is_one_of<Op::attention_gradients, Op::filter_gradients>},
    Pass{"factor-masks", plain<factor_masks>, optional, takes_masks},
    Pass{"fold-constants", plain<fold_constants>, optional, may_fold},
    Pass{"fold-convolution-scales", plain<fold_convolution_scales>, optional, is_one_of<Op::conv>},
    Pass{"fold-views", plain<fold_views>, optional},
    Pass{"fuse-epilogues", plain<fuse_epilogues>, optional},
    Pass{"group-query-heads", plain<group_query_heads>, optional, is_one_of<Op::attention>},
    Pass{"hoist-slices", plain<hoist_slices>, optional},
    Pass{"isolate-outputs", plain<isolate_outputs>, required},
    Pass{"join-groups", plain<join_groups>, required, is_one_of<Op::convolve>},
    Pass{"keep-channels-last", plain<keep_channels_last>, optional,
         is_one_of<Op::convolve, Op::convolve_bytes>},
    Pass{"lower-convolutions", plain<lower_convolutions>, optional, is_one_of<Op::conv>},
    Pass{"lower-gpu-library-ops", plain<lower_gpu_library_ops>, required},
    Pass{"lower-gpu-masks", plain<lower_gpu_masks>, required},
    Pass{"lower-library-ops", plain<lower_library_ops>, required},
    Pass{"lower-precision", round_weights, required},
    Pass{"lower-quantized", plain<lower_quantized>, optional, is_one_of<Op::dequantize>},
    Pass{"merge-sibling-matmuls", plain<merge_sibling_matmuls>, optional, is_one_of<Op::matmul>},
    Pass{"narrow-products", plain<narrow_products>, optional},
    Pass{"pack-filters", pack_live_filters, optional, has_live_filters},
    Pass{"pack-weights", pack, optional},
    Pass{"raise-convolutions", plain<raise_convolutions>, required},
    Pass{"raise-quantized", plain<raise_quantized>, required},
    Pass{"recognize-attention", plain<recognize_attention>, optional, is_one_of<Op::softmax>},
    Pass{"recognize-gelu", plain<recognize_gelu>, optional, is_one_of<Op::erf, Op::tanh>},
    Pass{"recognize-layer-norm", plain<recognize_layer_norm>, optional,
         is_one_of<Op::mean, Op::layer_norm>},
    Pass{"remove-dead-code", plain<remove_dead_code>, required},
    Pass{"remove-empty", plain<remove_empty>, optional, has_empty_result},
    Pass{"screen-heads", plain<screen_heads>, optional},
    Pass{"simplify-arithmetic", plain<simplify_arithmetic>, optional},
    Pass{"sink-into-pieces", plain<sink_into_pieces>, optional, is_one_of<Op::cat>},
    Pass{"skip-padding", plain<skip_padding>, optional},
    Pass{"snapshot-constants", plain<snapshot_constants>, required},
    Pass{"split-groups", plain<split_groups>, optional, has_groups},
    Pass{"split-heads-once", plain<split_heads_once>, optional},
    Pass{"transform-filters", plain<transform_filters>, optional, is_one_of<Op::convolve>},
    Pass{"transpose-filters", plain<transpose_filters>, optional},
    Pass{"unpack-static-lists", unpack, required, takes_list},
    Pass{"widen-products", plain<widen_products>, optional, is_half_product},
};

// The recognisers need constants folded and duplicates merged; attention leaves views to fold.
const std::vector<std::string> simplifying = {"remove-dead-code",
                                              "eliminate-trivial-split",
                                              "unpack-static-lists",
                                              "remove-empty",
                                              "delay-dequantize",
                                              "fold-constants",
                                              "simplify-arithmetic",
                                              "fold-views",
                                              "eliminate-common-subexpressions",
                                              "recognize-layer-norm",
                                              "recognize-gelu",
                                              "recognize-attention",
                                              "fold-views",
                                              "merge-sibling-matmuls",
                                              "fold-constants",
                                              "fold-convolution-scales"};

/// Folding the joined weights of siblings would copy half of a transformer. Packing and rounding to
/// codes read them a piece at a time, so siblings are merged just before those.
std::vector<std::string> simplifying_without_merging() {
  std::vector<std::string> names = simplifying;
  std::erase(names, "merge-sibling-matmuls");
  return names;
}

const Pass& find_pass(std::string_view name) {
  const auto* pass = std::ranges::find(passes, name, &Pass::name);
  if (pass == passes.end())
    fail("there is no pass {}; there are: {}", quote(name), join(pass_names()));
  return *pass;
}

}  // namespace

std::vector<std::string> pass_names() {
  std::vector<std::string> names;
  for (const Pass& pass : passes) names.emplace_back(pass.name);
  return names;
}

std::vector<std::string> optional_passes() {
  std::vector<std::string> names = pass_names();
  std::erase_if(names, [](const std::string& name) { return find_pass(name).need == required; });
  return names;
}

std::vector<std::string> optional_simplifying_passes() {
  std::vector<std::string> names = simplifying;
  // Weights are packed only once they are folded.
  std::erase_if(names, [](const std::string& name) {
    return find_pass(name).need == required || name == "fold-constants";
  });
  return names;
}

Pipeline::Pipeline(PipelineOptions options) : options_(std::move(options)) {
  for (const std::string& name : options_.disabled) {
    if (find_pass(name).need == required) fail("the pass {} cannot be turned off", name);
  }
}

bool Pipeline::is_disabled(std::string_view pass) const {
  return std::ranges::count(options_.disabled, pass) > 0;
}

Graph Pipeline::run(Graph graph, const std::vector<std::string>& names) {
  if (dumps_ == 0) dump(graph, "import", 0);
  for (const std::string& name : names) {
    const Pass& pass = find_pass(name);
    if (is_disabled(name)) continue;
    const Clock::time_point start = Clock::now();
    at_place([&] { return name; },
             [&] {
               if (pass.concerns == nullptr || has_such_node(graph, pass.concerns))
                 graph = pass.run(graph, options_);
               dump(graph, name, 1000 * seconds_since(start));
             });
  }
  return graph;
}

Graph Pipeline::simplify(Graph graph) {
  if (options_.precision == Precision::unchanged) return run(std::move(graph), simplifying);
  const bool makes_codes = options_.precision != Precision::bf16;
  graph = run(std::move(graph), makes_codes ? simplifying_without_merging() : simplifying);
  // A saved program's convolutions are lowered already.
  graph = run(std::move(graph), {"raise-convolutions", "fold-constants"});
  if (!makes_codes) return run(std::move(graph), {"lower-precision"});
  return run(std::move(graph), {"merge-sibling-matmuls", "lower-precision", "fold-constants"});
}

Graph Pipeline::prepare_export(Graph graph) {
  return run(std::move(graph),
             {"unpack-static-lists", "expand-gradients", "split-heads-once", "raise-quantized",
              "join-groups", "raise-convolutions", "expand-attention", "fold-constants",
              "simplify-arithmetic", "fold-views", "eliminate-common-subexpressions"});
}

Graph Pipeline::prepare_for_gpu(const Graph& graph) {
  return run(remove_dead_code(graph),
             {"expand-gradients", "lower-convolutions", "narrow-products", "fold-views",
              "group-query-heads", "fold-constants", "fuse-epilogues", "transpose-filters",
              "snapshot-constants"});
}

Graph Pipeline::prepare(Graph graph) {
  if (options_.is_for_gpu)
    return run(simplify(std::move(graph)), {"raise-quantized", "snapshot-constants"});
  const bool merges_late = options_.precision == Precision::unchanged;
  graph = merges_late ? run(std::move(graph), simplifying_without_merging())
                      : simplify(std::move(graph));
  if (merges_late && options_.is_never_saved)
    graph = run(std::move(graph), {"screen-heads", "fold-constants"});
  // Integer products take only weights that are folded and packed.
  const bool packs = !is_disabled("fold-constants") && !is_disabled("pack-weights");
  graph = run(std::move(graph),
              {"group-query-heads", packs ? "lower-quantized" : "raise-quantized",
               "lower-convolutions", "split-groups", "widen-products", "fold-constants"});
  if (merges_late)
    graph = run(std::move(graph), {"eliminate-common-subexpressions", "merge-sibling-matmuls"});
  // Codes pass through the heap, in two layouts, on their way to pages of their own.
  const bool has_rounded = options_.precision != Precision::unchanged;
  if (has_rounded) release_free_heap();
  graph = run(std::move(graph),
              {"pack-weights", "fold-constants", "transform-filters", "snapshot-constants"});
  if (has_rounded) release_free_heap();
  return graph;
}

Pipeline::Leaner Pipeline::skip_unread_work(const Graph& prepared) {
  // An encoder and a decoder, or two towers, each have a batch of their own.
  constexpr int max_batches = 4;
  Leaner leaner;
  const auto current = [&]() -> const Graph& { return leaner.graph ? *leaner.graph : prepared; };
  const auto apply = [&](const std::string& pass) {
    leaner.graph = run(leaner.graph ? std::move(*leaner.graph) : rebuild(prepared), {pass});
  };
  if (options_.has_unread_padding) apply("clear-padding");
  if (options_.is_for_gpu) return leaner;
  if (!is_disabled("hoist-slices") && has_slices_to_hoist(current())) apply("hoist-slices");
  for (int batch = 0; batch < max_batches && !is_disabled("skip-padding"); ++batch) {
    padding::PaddingSurvey survey = padding::survey_padding(current());
    if (!survey.note.empty() && (survey.demand || batch == 0))
      leaner.padding_notes.push_back(std::move(survey.note));
    if (!survey.demand) break;
    apply("skip-padding");
  }
  return leaner;
}

Graph Pipeline::lower(const Graph& graph) {
  Graph lowered = run(
      remove_dead_code(graph),
      {"remove-empty", "expand-convolutions",
       options_.is_for_gpu ? "lower-gpu-library-ops" : "lower-library-ops", "expand-composites",
       "keep-channels-last", "fold-constants", "fold-views", "eliminate-common-subexpressions"});
  lowered = options_.is_for_gpu
                ? run(std::move(lowered), {"lower-gpu-masks", "eliminate-common-subexpressions"})
                : run(std::move(lowered), {"factor-masks", "pack-filters"});
  return run(std::move(lowered), {"sink-into-pieces", "snapshot-constants", "isolate-outputs"});
}

void Pipeline::dump(const Graph& graph, std::string_view pass, double milliseconds) {
  const std::filesystem::path& folder = options_.dump_dir;
  if (folder.empty()) return;
  std::error_code ignored;  // Writing reports it.
  std::filesystem::create_directories(folder, ignored);
  // Weights are named by their contents, so that all the dumps share one copy.
  const auto store = [&](const Tensor& tensor) {
    const Tensor dense = tensor.dense();
    const std::string_view bytes(dense.data<char>(), dense.byte_count());
    std::string name = digest(bytes) + ".bin";
    if (!std::filesystem::exists(folder / name, ignored)) write_file(folder / name, bytes);
    return name;
  };
  write_file(
      folder / strformat("{:02}-{}.sir", dumps_++, pass),
      strformat("// After {} ({:.2f} ms).\n{}", pass, milliseconds, print(graph, {true, store})));
  verify(graph);
}

}  // namespace supple

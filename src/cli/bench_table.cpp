#include "cli/bench_table.h"

#include <algorithm>

#include "base/text.h"

namespace supple::cli {
namespace {

using inspect::Json;

double number(const Json& object, const char* key) { return object.at(key).get<double>(); }

/// The sizes that an input had, such as "1..8, 384".
std::string size_ranges(const Json& shapes, const std::string& name) {
  std::vector<std::string> axes;
  for (size_t axis = 0; axis < shapes[0]["inputs"][name].size(); ++axis) {
    std::vector<int64_t> sizes;
    for (const Json& shape : shapes) sizes.push_back(shape["inputs"][name][axis]);
    const auto [low, high] = std::ranges::minmax(sizes);
    axes.push_back(low == high ? std::to_string(low) : strformat("{}..{}", low, high));
  }
  return join(axes);
}

std::string latency_lines(const Json& times) {
  return strformat("median      {:10.4f} ms  (of {} calls; best {:.4f} ms)\n",
                   number(times, "p50_ms"), number(times, "calls"), number(times, "min_ms")) +
         strformat("p90         {:10.4f} ms\n", number(times, "p90_ms")) +
         strformat("p99         {:10.4f} ms  (worst {:.4f} ms)\n", number(times, "p99_ms"),
                   number(times, "max_ms"));
}

std::string peer_lines(const Json& results) {
  const Json& peer = results["onnxruntime"];
  const std::string agreement =
      peer["mismatch"].is_null() ? strformat("results agree to {:.1e}", number(peer, "difference"))
                                 : "RESULTS DIFFER: " + peer["mismatch"].get<std::string>();
  return strformat("\nonnxruntime {}{}\n", peer["version"].get<std::string>(),
                   peer["runs_our_export"] ? ", on Supple's export of the model" : "") +
         strformat("load        {:10.3f} ms\n", number(peer, "load_ms")) +
         strformat("first call  {:10.3f} ms\n", number(peer, "first_call_ms")) +
         latency_lines(peer) +
         strformat("speed-up    {:10.2f} x   ({})\n", number(results, "speedup"), agreement);
}

/// A row for each call, with each different shape among its inputs.
std::string shape_rows(const Program& program, const Json& results) {
  const bool has_peer = results.contains("onnxruntime");
  std::string text = strformat("\n{:>10}{:>10}{:>10}{}  shapes\n", "median ms", "p90", "p99",
                               has_peer ? "  onnxruntime  speed-up" : "");
  for (const Json& shape : results["shapes"]) {
    text += strformat("{:10.4f}{:10.4f}{:10.4f}", number(shape, "p50_ms"), number(shape, "p90_ms"),
                      number(shape, "p99_ms"));
    if (has_peer) {
      text += strformat("{:13.4f}{:10.2f}", number(shape["onnxruntime"], "p50_ms"),
                        number(shape, "speedup"));
    }
    std::vector<std::string> distinct;
    for (const TensorInfo& input : program.inputs()) {
      const std::string sizes = join(shape["inputs"][input.name].get<std::vector<int64_t>>(), "x");
      if (std::ranges::count(distinct, sizes) == 0) distinct.push_back(sizes);
    }
    text += strformat("  {}\n", join(distinct));
  }
  return text;
}

}  // namespace

std::string bench_table(const Program& program, const Json& results) {
  const Json& shapes = results["shapes"];
  std::string text;
  for (const TensorInfo& input : program.inputs())
    text += strformat("{}: {}[{}]\n", input.name, input.dtype, size_ranges(shapes, input.name));
  text += strformat("load        {:10.3f} ms  ({} kernels compiled)\n", number(results, "load_ms"),
                    number(results, "kernels_compiled")) +
          strformat("first call  {:10.3f} ms  ({} kernels launched)\n",
                    number(results, "first_call_ms"), number(results, "kernels_launched")) +
          latency_lines(results);
  if (const Json& largest = shapes.back(); largest.contains("arena_bytes")) {
    text += strformat("arena       {:10} bytes  ({} live at the peak)\n",
                      largest["arena_bytes"].get<int64_t>(), largest["live_bytes"].get<int64_t>());
  }
  if (results.contains("onnxruntime")) text += peer_lines(results);
  return shapes.size() > 1 ? text + shape_rows(program, results) : text;
}

}  // namespace supple::cli

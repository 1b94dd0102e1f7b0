#include "inspect/shrink.h"

#include <algorithm>
#include <unordered_set>

#include "driver/compile.h"
#include "ir/constant.h"

namespace supple::inspect {
namespace {

/// A reproducer with more ops than this is not thinned one op at a time.
constexpr int64_t max_thinned_nodes = 64;

class Shrinker {
 public:
  Shrinker(const Recording& recording, Options options, std::optional<double> tolerance)
      : recording_(recording),
        graph_(recording.graph()),
        options_(std::move(options)),
        tolerance_(tolerance),
        cut_(graph_.nodes().size()) {}

  std::optional<Finding> run() {
    size_t right = 0;
    size_t wrong = cut_.size();
    if (!still_fails(alive_after(wrong), cut_)) return std::nullopt;
    while (wrong - right > 1) {
      const size_t middle = (right + wrong) / 2;
      (still_fails(alive_after(middle), cut_) ? wrong : right) = middle;
    }
    still_fails({outputs_[difference_.position]}, cut_);
    const Node& node = outputs_[difference_.position].node();
    cut_front(node.position);
    thin(node.position);
    Finding finding{&node, difference_.fault, recording_.excerpt(outputs_, cut_)};
    for (const std::string& pass : optional_passes()) {
      Options without = options_;
      without.disabled_passes.push_back(pass);
      if (attempt(outputs_, cut_, without).fault.empty()) finding.passes.push_back(pass);
    }
    return finding;
  }

 private:
  /// What the first `count` nodes compute for later ones or for the outputs, in order.
  [[nodiscard]] Values alive_after(size_t count) const {
    std::unordered_set<Value> wanted;
    for (const Output& output : graph_.outputs()) wanted.insert(output.value);
    for (const Node& node : graph_.nodes()) {
      for (const Value operand : node.position < count ? Values() : node.operands) {
        // A list cannot be an output, so what it is cut from stands for it.
        if (operand) wanted.insert(operand.type().is_list() ? operand.operand(0) : operand);
      }
    }
    Values alive;
    for (const Node& node : graph_.nodes()) {
      for (const Value result : node.results()) {
        if (node.position < count && wanted.contains(result) && !is_given(result) &&
            !result.type().is_list()) {
          alive.push_back(result);
        }
      }
    }
    return alive;
  }

  /// An error from the compiler or its code is a fault of the last output.
  [[nodiscard]] Difference attempt(const Values& outputs, const std::vector<bool>& cut,
                                   const Options& options) const {
    if (outputs.empty()) return {};
    bool stands_alone = false;
    try {
      Example example = recording_.excerpt(outputs, cut);
      stands_alone = true;
      const Program program(compile(std::move(example.graph), Settings(options), "excerpt"));
      return recording_.compare(program(example.inputs), outputs, tolerance_);
    } catch (const Error& error) {
      if (!stands_alone) return {};
      return {0, strformat("it raises: {}", error.what()), outputs.size() - 1};
    }
  }

  /// Keeps the try if it does.
  bool still_fails(Values outputs, std::vector<bool> cut) {
    Difference found = attempt(outputs, cut, options_);
    if (found.fault.empty()) return false;
    outputs_ = std::move(outputs);
    cut_ = std::move(cut);
    difference_ = std::move(found);
    return true;
  }

  void cut_front(size_t last) {
    for (size_t kept = 1; kept <= last; kept *= 2) {
      std::vector<bool> cut(cut_.size());
      std::fill_n(cut.begin(), last + 1 - kept, true);
      if (still_fails(outputs_, cut)) return;
    }
  }

  void thin(size_t last) {
    if (std::ranges::count(recording_.needed_for(outputs_, cut_), true) > max_thinned_nodes) return;
    for (size_t position = last; position-- > 0;) {
      if (cut_[position] || !recording_.needed_for(outputs_, cut_)[position]) continue;
      std::vector<bool> cut = cut_;
      cut[position] = true;
      still_fails(outputs_, cut);
    }
  }

  const Recording& recording_;
  const Graph& graph_;
  Options options_;
  std::optional<double> tolerance_;
  // The smallest try so far that went wrong.
  std::vector<bool> cut_;
  Values outputs_;
  Difference difference_;
};

}  // namespace

std::optional<Finding> shrink(const Recording& recording, const Options& options,
                              std::optional<double> tolerance) {
  return Shrinker(recording, options, tolerance).run();
}

}  // namespace supple::inspect

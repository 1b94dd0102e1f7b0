#include "formats/aten/call_paths.h"

#include <algorithm>
#include <span>

#include "base/fail.h"

namespace supple::aten {
namespace {

using Path = std::span<const std::string>;

size_t leaf_count(std::span<const CallPart> parts) {
  size_t count = 0;
  for (const CallPart& part : parts) count += part.is_leaf ? 1 : leaf_count(part.parts);
  return count;
}

/// The number below `count` that the step spells, or else `count`.
size_t position_in(const std::string& step, size_t count) {
  size_t position = 0;
  while (position < count && std::to_string(position) != step) ++position;
  return position;
}

size_t find_part(const CallPart& whole, const std::string& step) {
  const auto named = std::ranges::find(whole.parts, step, &CallPart::key);
  return named == whole.parts.end() && whole.is_indexed ? position_in(step, whole.parts.size())
                                                        : named - whole.parts.begin();
}

/// Takes the steps to a leaf off the path, and gives the leaf's number if there is one.
std::optional<size_t> find_leaf(Path& path, const CallPart& call) {
  const auto is_argument = [&](const std::string& name) {
    return find_part(call, name) < call.parts.size();
  };
  if (path.empty()) return std::nullopt;
  std::string step = path[0];
  path = path.subspan(1);
  if (!is_argument(step) && !path.empty()) {
    const std::string item = path[0];
    path = path.subspan(1);
    if (step == "flat_args") return position_in(item, leaf_count(call.parts));
    // It is an item of `*args`, which are named with their positions, or of `**kwargs`.
    step = is_argument(step + "_" + item) ? step + "_" + item : item;
  }
  size_t before = 0;
  for (const CallPart* whole = &call;; path = path.subspan(1)) {
    const size_t position = find_part(*whole, step);
    if (position == whole->parts.size()) return std::nullopt;
    before += leaf_count(std::span(whole->parts).first(position));
    whole = &whole->parts[position];
    if (whole->is_leaf) return before;
    if (path.empty()) return std::nullopt;
    step = path[0];
  }
}

std::optional<Formula> measure(const TensorMeta& tensor, Path path) {
  if (path.size() == 1 && path[0] == "storage_offset()") return tensor.offset;
  if (path.size() != 2 || (path[0] != "size()" && path[0] != "stride()")) return std::nullopt;
  const std::vector<Formula>& all = path[0] == "size()" ? tensor.sizes : tensor.strides;
  const size_t axis = position_in(path[1], all.size());
  return axis < all.size() ? std::optional(all[axis]) : std::nullopt;
}

}  // namespace

Formula formula_at(const Steps& steps, const CallPart& call, const Model& model) {
  std::vector<const Argument*> leaves;
  for (const Argument& input : model.graph.inputs) {
    if (input.kind != Argument::Kind::tensor || !model.stored_inputs.contains(input.text))
      leaves.push_back(&input);
  }
  Path path = steps;
  const size_t leaf = find_leaf(path, call).value_or(leaves.size());
  if (leaf < leaves.size() && leaves.size() == leaf_count(call.parts)) {
    if (leaves[leaf]->kind == Argument::Kind::number && path.empty()) return leaves[leaf]->number;
    const auto tensor = model.graph.tensors.find(leaves[leaf]->text);
    if (tensor != model.graph.tensors.end()) {
      if (const std::optional<Formula> found = measure(tensor->second, path)) return *found;
    }
  }
  fail("no input has {}", quote(join(steps, ".")));
}

}  // namespace supple::aten

#include "passes/lower/split_groups.h"

#include "ir/constant.h"
#include "ir/rewrite.h"
#include "kernels/conv/windows.h"
#include "ops/build.h"

namespace supple {
namespace {

/// Each group becomes a step of the plan.
constexpr int64_t max_groups = 64;

/// One of so many equal parts of the last axis. An absent value stays absent.
Value part_of(Value whole, int64_t part, int64_t parts) {
  if (!whole) return {};
  const int64_t width = whole.shape().back().constant() / parts;
  return ops::slice(whole, whole.rank() - 1, part * width, width);
}

Value split(Value value) {
  if (value.op() != Op::convolve) return {};
  Attributes at = value.attributes();
  const int64_t groups = std::exchange(at.groups, 1);
  const Value x = value.operand(0);
  const Value filters = value.operand(1);
  const Expr channels = x.shape().back();
  if (groups == 1 || groups > max_groups || is_widening(x) || !channels.is_constant() ||
      constant_of(behind_views(filters)) == nullptr || !static_dims(filters.shape()))
    return {};
  const int64_t width = std::min(channels.constant(), filters.shape()[1].constant()) / groups;
  if (width < (suits_winograd(at) ? min_winograd_channels : max_narrow_filters + 1)) return {};
  Values results;
  for (int64_t group = 0; group < groups; ++group) {
    const auto own = [&](size_t operand) { return part_of(value.operand(operand), group, groups); };
    results.push_back(ops::apply(Op::convolve, {own(0), own(1), own(2)}, at));
  }
  return ops::cat(std::move(results), value.rank() - 1);
}

/// Whether it convolves this one of so many equal parts of the channels that the first one reads.
bool is_group(Value result, Value first, int64_t group, int64_t groups) {
  if (result.op() != Op::convolve || result.attributes() != first.attributes() ||
      result.attributes().groups != 1 || result.type() != first.type() ||
      !result.operand(2) != !first.operand(2))
    return false;
  const Value x = result.operand(0);
  if (x.op() != Op::slice || x.operand(0) != first.operand(0).operand(0)) return false;
  const Expr width = x.shape().back();
  const Attributes& at = x.attributes();
  return at.axis == x.rank() - 1 && at.step == 1 && at.start == group * width &&
         x.operand(0).shape().back() == groups * width;
}

Value joined_groups(Value value) {
  if (value.op() != Op::cat || value.attributes().axis != value.rank() - 1) return {};
  const Values& results = value.node().operands;
  Values filters;
  Values biases;
  for (const Value result : results) {
    if (!is_group(result, results[0], std::ssize(filters), std::ssize(results))) return {};
    filters.push_back(result.operand(1));
    biases.push_back(result.operand(2));
  }
  Attributes at = results[0].attributes();
  at.groups = std::ssize(results);
  const Value bias = biases[0] ? ops::cat(std::move(biases), 0) : Value();
  return ops::apply(Op::convolve,
                    {results[0].operand(0).operand(0), ops::cat(std::move(filters), 1), bias}, at);
}

}  // namespace

Graph split_groups(const Graph& graph) {
  return rewrite_values(graph, [](Value value) { return split(value); });
}

Graph join_groups(const Graph& graph) {
  return rewrite_values(graph, [](Value value) { return joined_groups(value); });
}

}  // namespace supple

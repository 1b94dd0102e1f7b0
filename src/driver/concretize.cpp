#include "driver/concretize.h"

#include <algorithm>
#include <cstring>

#include "base/reach.h"
#include "fusion/storage.h"
#include "ir/rewrite.h"
#include "ir/transplant.h"
#include "ops/build.h"
#include "sym/context.h"
#include "sym/prove.h"

// Facts are one word with a bit for each predicate. Each strided input follows: two bytes for its
// position, and one for the stride of each axis.
namespace supple {
namespace {

using sym::Relation;
using Bits = std::uint64_t;
using Position = std::uint16_t;

constexpr size_t max_predicates = 64;

/// What is known of a stride. A smaller code names the axis that this one follows with no gap.
enum StrideCode : char { zero = max_rank, one, unknown };

char classify(const Tensor& input, size_t axis) {
  const int64_t stride = input.strides()[axis];
  if (stride == 0 || input.shape()[axis] == 1) return zero;
  if (stride == 1) return one;
  for (size_t below = 0; below < input.rank(); ++below) {
    if (input.shape()[below] > 1 && stride == input.strides()[below] * input.shape()[below])
      return static_cast<char>(below);
  }
  return unknown;
}

/// Any other input that is not dense is copied before the kernels run.
bool can_be_read_in_place(const Tensor& input) {
  return reinterpret_cast<std::uintptr_t>(input.data()) % size_of(input.dtype()) == 0 &&
         std::ranges::all_of(input.strides(), [](int64_t stride) { return stride >= 0; });
}

Bits predicate_bits(std::string_view facts) {
  Bits bits = 0;
  if (!facts.empty()) std::memcpy(&bits, facts.data(), sizeof bits);
  return bits;
}

std::string stride_text(char code) {
  if (code == zero || code == one) return code == zero ? "0" : "1";
  return code == unknown ? "any" : strformat("the span of axis {}", static_cast<int>(code));
}

/// Reads the stride codes of the inputs, in order.
class LayoutReader {
 public:
  explicit LayoutReader(std::string_view facts)
      : rest_(facts.substr(std::min(facts.size(), sizeof(Bits)))) {}

  /// Empty if the input is passed as it is.
  std::string_view codes(size_t input, size_t rank) {
    Position next = 0;
    if (rest_.empty() || (std::memcpy(&next, rest_.data(), sizeof next), next != input)) return {};
    const std::string_view found = rest_.substr(sizeof next, rank);
    rest_.remove_prefix(sizeof next + rank);
    return found;
  }

 private:
  std::string_view rest_;
};

Value add_strided_input(Graph& graph, const std::string& name, const Type& type,
                        std::string_view codes) {
  Shape strides;
  for (const char code : codes) {
    const std::string stride = strformat("{} stride {}", name, strides.size());
    strides.push_back(code == unknown ? add_size_input(graph, stride, {.low = 2})
                                      : Expr(code == one ? 1 : 0));
  }
  // Each turn settles one more link of any chain of axes.
  for (size_t turn = 0; turn < codes.size(); ++turn) {
    for (size_t axis = 0; axis < codes.size(); ++axis) {
      if (codes[axis] < zero) strides[axis] = strides[codes[axis]] * type.shape[codes[axis]];
    }
  }
  const Value memory =
      graph.add_input(name, type.with_shape({graph.sizes().symbol(name + " span")}));
  return ops::apply(Op::restride, {memory}, {.shape = type.shape, .strides = strides});
}

/// By input: whether nothing reads it, or an output extends it, as a cache's next state does.
std::vector<bool> find_inputs_of_any_strides(const Graph& graph, Target target) {
  std::vector<int> uses = count_uses(graph);
  for (const Output& output : graph.outputs()) {
    if (target.is_gpu() || !may_grow(output.value)) continue;
    const Value head = output.value.operand(0);
    // A slice of it is all of it in the plan for calls that change none of its rows.
    int& count = uses[(head.op() == Op::slice ? head.operand(0) : head).node().position];
    if (count == 1 || head.op() == Op::slice) count = 0;
  }
  std::vector<bool> found;
  for (const Input& input : graph.inputs()) found.push_back(uses[input.value.node().position] == 0);
  return found;
}

}  // namespace

Concretizer::Concretizer(const Graph& graph, Plan& general)
    : takes_any_strides_(find_inputs_of_any_strides(graph, general.target)) {
  for (const Node& node : graph.nodes()) {
    for (const Type& type : node.types) {
      for (const Expr size : type.shape) ask(size, 0, node, general);
    }
    if (!has_trait(node.op, trait::elementwise) && node.op != Op::broadcast) continue;
    for (const Value operand : node.operands) {
      auto result = node.types[0].shape.end() - operand.rank();
      for (const Expr size : operand.shape()) {
        if (!sym::provably_equal(size, *result++)) ask(size, 1, node, general);
      }
    }
  }
  for (const Input& input : graph.inputs()) {
    Shape sizes = input.declared.shape;
    if (input.symbol) sizes.push_back(*input.symbol);
    for (const Expr size : sizes) {
      const std::pair entry(size, general.sizes.slot(size));
      if (size.kind() == sym::Kind::symbol && std::ranges::count(symbols_, entry) == 0)
        symbols_.push_back(entry);
    }
  }
}

void Concretizer::ask(Expr size, int64_t value, const Node& asker, Plan& general) {
  if (size.is_constant() || !size.range().contains(value)) return;
  if (sym::is_long(size) && predicates_.size() == max_predicates) return;
  if (value == 0) {
    // Whether a product, a sum or a broadcast of sizes is 0 follows from its parts.
    Shape parts = size.kind() == sym::Kind::broadcast ? size.node().operands : Shape();
    const auto& terms = size.node().terms;
    const auto is_of_sizes = [](const sym::Term& term) {
      return term.coefficient > 0 &&
             std::ranges::all_of(term.factors, [](Expr x) { return x.range().low >= 0; });
    };
    if (std::ranges::all_of(terms, is_of_sizes)) {
      for (const sym::Term& term : terms)
        parts.insert(parts.end(), term.factors.begin(), term.factors.end());
    }
    for (const Expr part : parts) ask(part, 0, asker, general);
    if (!parts.empty()) return;
  }
  for (Predicate& asked : predicates_) {
    if (asked.size != size || asked.value != value) continue;
    // An op is a line of the user's, and an input is not.
    if (asked.asker->op == Op::input) asked.asker = &asker;
    return;
  }
  if (predicates_.size() == max_predicates) return;
  predicates_.push_back({size, value, general.sizes.slot(size), &asker});
  may_broadcast_ = may_broadcast_ || value == 1;
}

void Concretizer::observe(std::span<const Tensor> inputs, std::span<const int64_t> values,
                          Facts& facts) const {
  Bits bits = 0;
  for (size_t i = 0; i < predicates_.size(); ++i)
    bits |= static_cast<Bits>(values[predicates_[i].slot] == predicates_[i].value) << i;
  std::memcpy(facts.bytes_.data(), &bits, sizeof bits);
  size_t& size = facts.size_ = sizeof bits;
  for (size_t i = 0; i < std::min<size_t>(inputs.size(), UINT16_MAX); ++i) {
    const Tensor& input = inputs[i];
    const auto position = static_cast<Position>(i);
    if (takes_any_strides_[i] || input.is_dense() || !can_be_read_in_place(input) ||
        size + sizeof position + input.rank() > facts.bytes_.size()) {
      continue;
    }
    std::memcpy(&facts.bytes_[size], &position, sizeof position);
    size += sizeof position;
    for (size_t axis = 0; axis < input.rank(); ++axis) facts.bytes_[size++] = classify(input, axis);
  }
  if (bits == 0 && size == sizeof bits) size = 0;
}

std::string Concretizer::describe(const Graph& graph, std::string_view facts) const {
  std::vector<std::string> parts;
  for (size_t i = 0; i < predicates_.size(); ++i) {
    const auto& [size, value, slot, asker] = predicates_[i];
    if ((predicate_bits(facts) >> i & 1) == 0) continue;
    parts.push_back(strformat("{} is {}, which {} {}", size, value,
                              value == 0 ? "empties" : "broadcasts in", place_of(*asker)));
  }
  LayoutReader layouts(facts);
  for (size_t i = 0; i < graph.inputs().size(); ++i) {
    const Input& input = graph.inputs()[i];
    if (const std::string_view codes = layouts.codes(i, input.declared.shape.size());
        !codes.empty()) {
      parts.push_back(strformat("input {} is not row-major: its strides are ({})",
                                quote(input.name), join(codes, ", ", stride_text)));
    }
  }
  if (!parts.empty()) return join(parts, ", and ");
  const auto first = std::ranges::find(predicates_, 1, &Predicate::value);
  return strformat("most calls broadcast no size, as {} could in {}", first->size,
                   place_of(*first->asker));
}

bool Concretizer::changes_inputs(std::string_view facts) const {
  return facts.size() > sizeof(Bits);
}

Graph Concretizer::concretize(const Graph& graph, std::string_view facts) const {
  Transplant copy;
  Graph& target = copy.graph();
  if (changes_inputs(facts)) {
    for (const auto& [symbol, slot] : symbols_)
      copy.fix(symbol, add_size_input(target, "size " + symbol.node().name, symbol.range()));
  }
  LayoutReader layouts(facts);
  for (size_t i = 0; i < graph.inputs().size(); ++i) {
    const Input& input = graph.inputs()[i];
    const std::string_view codes = layouts.codes(i, input.declared.shape.size());
    if (codes.empty()) {
      copy.copy(input);
    } else {
      copy.assign(input.value, add_strided_input(target, input.name, copy(input.declared), codes));
    }
  }

  const Bits bits = predicate_bits(facts);
  const auto assume = [&](Expr lhs, Relation relation, Expr rhs) {
    target.require({relation, lhs, rhs}, [] { return "a fact of this plan"; });
  };
  // A size that is not 0 is at least 1, and if it is not 1 either, at least 2.
  for (const int64_t value : {0, 1}) {
    for (size_t i = 0; i < predicates_.size(); ++i) {
      if (predicates_[i].value != value) continue;
      const Expr size = sym::simplify(copy(predicates_[i].size));
      if ((bits >> i & 1) != 0) {
        assume(size, Relation::equal, value);
      } else if (may_broadcast_ && sym::provably_at_most(value, size)) {
        assume(value + 1, Relation::at_most, size);
      }
    }
  }
  return rebuild(copy.finish(graph));
}

void Concretizer::adapt(std::string_view facts, std::span<const Tensor> inputs,
                        std::span<const int64_t> values, std::vector<Tensor>& adapted) const {
  adapted.clear();
  const auto add_size = [&](const int64_t* size) {
    adapted.push_back(Tensor::borrow(DType::i64, {}, size));
  };
  for (const auto& [symbol, slot] : symbols_) add_size(&values[slot]);
  LayoutReader layouts(facts);
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Tensor& input = inputs[i];
    const std::string_view codes = layouts.codes(i, input.rank());
    for (size_t axis = 0; axis < codes.size(); ++axis) {
      if (codes[axis] == unknown) add_size(input.strides().begin() + axis);
    }
    adapted.push_back(codes.empty() ? input : input.view({reach_of(input).end}, {1}));
  }
}

}  // namespace supple

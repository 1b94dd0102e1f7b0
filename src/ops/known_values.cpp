#include "ops/known_values.h"

#include <algorithm>

#include "ir/arithmetic.h"
#include "ir/index_map.h"
#include "ir/interpreter.h"
#include "ir/promotion.h"
#include "ops/build.h"
#include "sym/prove.h"

namespace supple::ops {
namespace {

constexpr int64_t max_known_elements = 4 * max_rank;
constexpr int64_t max_grown_elements = 1024;
/// Bounds the interpreter's time on one matmul of constants.
constexpr int64_t max_folded_products = 1 << 22;

using Known = std::optional<Expr>;

/// Booleans are the expressions 0 and 1.
Expr is_positive(Expr x) { return sym::select(x, 1, 0); }
Expr is_nonzero(Expr x) { return is_positive(x) + is_positive(-x); }

class ElementReader {
 public:
  explicit ElementReader(Graph& graph) : graph_(graph) {}

  Known read(Value value, const Index& index) {
    // Callers settle each value as they make it, so real chains are a few nodes long.
    if (is_float(value.dtype()) || value.type().is_list() || --steps_left_ < 0) return std::nullopt;
    const Node& node = value.node();
    if (const Tensor* tensor = constant_of(value)) {
      const Expr position = supple::flatten(index, value.shape());
      if (!position.is_constant()) return std::nullopt;
      return std::get<int64_t>(element_at(*tensor, position.constant()));
    }
    if (has_trait(node.op, trait::view)) return read_operand(node, 0, index);
    if (has_trait(node.op, trait::elementwise))
      return fitted(elementwise(node, index), value.dtype());
    switch (node.op) {
      case Op::input: return symbol_of(value);
      case Op::size:
      case Op::read_size: return node.attributes.size;
      case Op::iota: return index[0];
      case Op::sizes:
        return index[0].is_constant() ? Known(node.attributes.shape[index[0].constant()]) : Known();
      case Op::cat: return cat(node, index);
      case Op::gather: return gather(node, index);
      case Op::reduce_sum:
      case Op::reduce_prod: return reduce_vector(node);
      default: return std::nullopt;
    }
  }

 private:
  Known read_operand(const Node& node, size_t position, const Index& index) {
    return read(node.operands[position], operand_index(node, position, index));
  }

  [[nodiscard]] Known symbol_of(Value input) const {
    return std::ranges::find(graph_.inputs(), input, &Input::value)->symbol;
  }

  /// `value` as an element of `dtype`. Sizes do not wrap around, so a call must keep them in range.
  Known fitted(Known value, DType dtype) {
    if (!value || dtype == DType::i64) return value;
    if (is_float(dtype)) return std::nullopt;
    if (dtype == DType::boolean) return is_nonzero(*value);
    if (value->is_constant()) return std::get<int64_t>(convert(value->constant(), dtype));
    if (dtype != DType::i32) return std::nullopt;
    const auto reason = [&] { return strformat("the size {} does not fit in i32", *value); };
    graph_.require({sym::Relation::at_most, std::numeric_limits<int32_t>::min(), *value}, reason);
    graph_.require({sym::Relation::at_most, *value, std::numeric_limits<int32_t>::max()}, reason);
    return value;
  }

  Known elementwise(const Node& node, const Index& index) {
    Shape x;
    for (size_t position = 0; position < node.operands.size(); ++position) {
      const DType dtype = operand_dtype(node, position);
      Known operand = read_operand(node, position, index);
      if (dtype != node.operands[position].dtype()) operand = fitted(operand, dtype);
      if (!operand) return std::nullopt;
      x.push_back(*operand);
    }
    if (has_trait(node.op, trait::converts)) return x[0];
    if (node.op == Op::where) return sym::select(x[0], x[1], x[2]);
    if (std::ranges::all_of(x, &Expr::is_constant)) {
      return std::get<int64_t>(apply_elementwise(node.op, x[0].constant(), x.back().constant()));
    }
    const auto is_huge = [](Expr e) {
      return e.is_constant() && e.constant() / (int64_t{1} << 40) != 0;
    };
    if (std::ranges::any_of(x, is_huge)) return std::nullopt;
    return on_sizes(node.op, x[0], x.back(), operand_dtype(node, 0) == DType::boolean);
  }

  Known on_sizes(Op op, Expr a, Expr b, bool are_flags) {
    switch (op) {
      case Op::copy: return a;
      case Op::neg: return -a;
      case Op::abs: return sym::max(a, -a);
      case Op::add: return a + b;
      case Op::sub: return a - b;
      case Op::mul: return a * b;
      case Op::min: return sym::min(a, b);
      case Op::max: return sym::max(a, b);
      case Op::eq: return 1 - is_nonzero(a - b);
      case Op::ne: return is_nonzero(a - b);
      case Op::lt: return is_positive(b - a);
      case Op::le: return 1 - is_positive(a - b);
      case Op::bit_and: return are_flags ? Known(a * b) : Known();
      case Op::bit_or: return are_flags ? Known(sym::max(a, b)) : Known();
      case Op::div_trunc:
      case Op::fmod: {
        if (!sym::provably_at_most(0, b)) return std::nullopt;
        graph_.require({sym::Relation::at_most, 1, b}, [] { return "integer division by zero"; });
        const auto divide = op == Op::fmod ? sym::mod : sym::floor_div;
        return sym::select(-a, -divide(-a, b), divide(a, b));
      }
      default: return std::nullopt;
    }
  }

  Known cat(const Node& node, Index index) {
    const int64_t axis = node.attributes.axis;
    for (const Value piece : node.operands) {
      const Expr size = piece.shape()[axis];
      if (sym::provably_less(index[axis], size)) return read(piece, index);
      if (!sym::provably_at_most(size, index[axis])) break;
      index[axis] = index[axis] - size;
    }
    return std::nullopt;
  }

  Known gather(const Node& node, Index index) {
    if (node.operands.size() != 2) return std::nullopt;
    const Value picks = node.operands[1];
    const auto first = index.begin() + node.attributes.axis;
    const Known pick = read(picks, {first, first + picks.rank()});
    if (!pick || !pick->is_constant()) return std::nullopt;
    const Expr size = node.operands[0].shape()[node.attributes.axis];
    const Expr position = pick->constant() < 0 && node.attributes.wrap ? *pick + size : *pick;
    if (!sym::provably_at_most(0, position) || !sym::provably_less(position, size)) return {};
    index.insert(index.erase(first, first + picks.rank()), position);
    return read(node.operands[0], index);
  }

  Known reduce_vector(const Node& node) {
    const Value x = node.operands[0];
    if (x.rank() != 1 || node.attributes.axes.empty() || !x.shape()[0].is_constant()) return {};
    Expr total = node.op == Op::reduce_prod ? 1 : 0;
    for (int64_t position = 0; position < x.shape()[0].constant(); ++position) {
      const Known element = read(x, {position});
      if (!element) return std::nullopt;
      total = node.op == Op::reduce_prod ? total * *element : total + *element;
    }
    return total;
  }

  Graph& graph_;
  int steps_left_ = 256;
};

bool has_static_sizes(const Node& node) {
  bool is_static = static_dims(node.types[0].shape).has_value();
  for_each_size(node.attributes, [&](Expr size) { is_static = is_static && size.is_constant(); });
  return is_static;
}

/// Folds the few nodes that make a small value from constants.
std::optional<Tensor> fold_chain(Value value, int depth);

std::optional<Tensor> fold_with_depth(const Node& node, int depth) {
  const bool computes = node.op != Op::input && !has_trait(node.op, trait::composite) &&
                        !has_trait(node.op, trait::takes_list) &&
                        !has_trait(node.op, trait::effect) && node.regions.empty();
  if (!computes || node.types[0].is_list() || !has_static_sizes(node)) return std::nullopt;
  std::vector<Tensor> operands;
  int64_t given = 0;
  for (const Value operand : node.operands) {
    const std::optional<Tensor> tensor = operand ? fold_chain(operand, depth) : Tensor();
    if (!tensor) return std::nullopt;
    given += tensor->element_count();
    operands.push_back(*tensor);
  }
  const int64_t count = element_count(node.types[0].shape).constant();
  if (count > std::max(given, max_grown_elements)) return std::nullopt;
  if (has_trait(node.op, trait::library) && count > max_folded_products / (given + 1)) return {};
  return interpret_node(node, operands);
}

std::optional<Tensor> fold_chain(Value value, int depth) {
  if (const Tensor* tensor = constant_of(value)) return *tensor;
  return depth > 0 ? fold_with_depth(value.node(), depth - 1) : std::nullopt;
}

bool is_small(Value value) {
  const Expr count = element_count(value.shape());
  return static_dims(value.shape()) && count.constant() <= max_known_elements;
}

}  // namespace

std::optional<Tensor> fold(const Node& node, int depth) { return fold_with_depth(node, depth); }

std::optional<Expr> known_integer(Value value, const Shape& index) {
  return ElementReader(value.graph()).read(value, index);
}

std::optional<Shape> known_integers(Value value) {
  if (is_float(value.dtype()) || !is_small(value)) return std::nullopt;
  Shape elements;
  for (int64_t position = 0; position < element_count(value.shape()).constant(); ++position) {
    const Known element = known_integer(value, unflatten(position, value.shape()));
    if (!element) return std::nullopt;
    elements.push_back(*element);
  }
  return elements;
}

Value settle(Value value) {
  constexpr int longest_chain = 6;
  if (value.type().kind != Type::Kind::tensor || constant_of(value) != nullptr || !is_small(value))
    return value;
  Graph& graph = value.graph();
  if (const std::optional<Shape> elements = known_integers(value)) {
    const Value listed = graph.add(Op::sizes, {}, {.shape = *elements});
    value = reshape(cast(listed, value.dtype()), value.shape());
  }
  const std::optional<Tensor> folded = fold_chain(value, longest_chain);
  return folded ? constant(graph, *folded, value.type().device) : value;
}

}  // namespace supple::ops

// ONNX's matrix and tensor products.
#include <algorithm>

#include "formats/onnx/call.h"
#include "ops/indexing.h"

namespace supple::onnx {
namespace {

using namespace ops;

Value gemm(OnnxCall& call) {
  const auto matrix = [&](size_t position, std::string_view transposed) {
    const Value x = call.input(position);
    // From opset 29 on, the first operand may have any rank, as a linear layer's input does.
    if (x.rank() != 2 && (position > 0 || call.opset() < 29))
      fail("it needs matrices, not {}", x.type());
    return widen(call.flag(transposed) && x.rank() > 1 ? transpose(x) : x);
  };
  const auto scaled = [](Value x, double factor) { return factor == 1 ? x : x * factor; };
  const Value lhs = matrix(0, "transA");
  Value result = scaled(matmul(lhs, matrix(1, "transB")), call.real("alpha", 1));
  const double beta = call.real("beta", 1);
  if (const Value bias = call.optional_input(2); bias && beta != 0) {
    const Shape shape = result.shape();
    result = broadcast(result + scaled(cast(bias, lhs.dtype()), beta), shape);  // It cannot grow.
  }
  return cast(result, call.input(0).dtype());
}

Value grouped_matmul(OnnxCall& call) {
  const Value groups = call.input(2, 2);
  const Value weights = widen(call.flag("transB") ? transpose(call.input(1, 3)) : call.input(1, 3));
  const Value rows = unsqueeze(unsqueeze(widen(call.input(0, 2)), 1), -1);
  Value y = apply(Op::reduce_sum, {rows * take(weights, 0, groups)}, {.axes = {2}});
  if (const Value bias = call.optional_input(3)) y = y + take(widen(bias), 0, groups);
  return cast(y, call.input(0).dtype());
}

/// A tensor with a letter for each axis. The axes of an ellipsis get codes below any letter's.
struct Term {
  Value value;
  std::string letters;

  [[nodiscard]] bool has(char letter) const { return letters.find(letter) != std::string::npos; }
  [[nodiscard]] int64_t axis(char letter) const {
    return static_cast<int64_t>(letters.find(letter));
  }

  /// With its axes in this order, which has all its letters. Others get axes of size 1.
  [[nodiscard]] Value arranged(const std::string& order) const {
    Axes axes;
    Shape shape;
    for (const char letter : order) {
      if (has(letter)) axes.push_back(axis(letter));
      shape.push_back(has(letter) ? value.shape()[axis(letter)] : 1);
    }
    return reshape(permute(value, axes), shape);
  }
};

std::string with_ellipsis(std::string_view text, int64_t rank) {
  std::string letters(text);
  const size_t dots = letters.find("...");
  if (dots != std::string::npos) letters.erase(dots, 3);
  const int64_t unnamed = rank - std::ssize(letters);
  if (unnamed < 0 || (dots == std::string::npos && unnamed > 0) ||
      !std::ranges::all_of(letters, [](unsigned char letter) { return std::isalpha(letter); }))
    fail("{} does not name {} axes", quote(text), rank);
  for (int64_t code = 1; code <= unnamed; ++code) letters.insert(dots, 1, static_cast<char>(code));
  return letters;
}

Term without_repeats(Term term) {
  for (int64_t axis = std::ssize(term.letters) - 1; axis > 0; --axis) {
    const int64_t first = term.axis(term.letters[axis]);
    if (first == axis) continue;
    Shape shape = term.value.shape();
    shape[axis] = shape[first];
    const Value square = expect_shape(term.value, shape, "an operand with a repeated letter");
    Values operands = {square};
    const Value diagonal = select(square, axis, 0);
    for (int64_t i = 0; i < square.rank(); ++i)
      operands.push_back(positions(diagonal, i == axis ? first : i - (i > axis ? 1 : 0)));
    term.value = apply(Op::gather, std::move(operands));
    term.letters.erase(axis, 1);
  }
  return term;
}

Term summed_but_for(Term term, const std::string& needed) {
  const auto is_summed = [&](char letter) { return needed.find(letter) == std::string::npos; };
  Axes axes;
  for (const char letter : term.letters) {
    if (is_summed(letter)) axes.push_back(term.axis(letter));
  }
  std::erase_if(term.letters, is_summed);
  if (!axes.empty()) term.value = apply(Op::reduce_sum, {term.value}, {.axes = axes});
  return term;
}

Term contract(Term a, Term b, const std::string& needed) {
  a = summed_but_for(a, needed + b.letters);
  b = summed_but_for(b, needed + a.letters);
  std::string batch;
  std::string depth;
  std::string rows;
  std::string columns;
  for (const char letter : a.letters) {
    std::string& shared = needed.find(letter) == std::string::npos ? depth : batch;
    (b.has(letter) ? shared : rows) += letter;
  }
  std::ranges::copy_if(b.letters, std::back_inserter(columns), [&](char x) { return !a.has(x); });
  const std::string order = batch + rows + columns;
  const auto sizes = [](const Term& term, const std::string& letters) {
    Shape shape;
    for (const char letter : letters) shape.push_back(term.value.shape()[term.axis(letter)]);
    return shape;
  };
  if (depth.empty() || sizes(a, depth) != sizes(b, depth))
    return summed_but_for({a.arranged(order + depth) * b.arranged(order + depth), order + depth},
                          order);
  const auto matrices = [&](const Term& term, const std::string& down, const std::string& across) {
    const Shape last = {element_count(sizes(term, down)), element_count(sizes(term, across))};
    return reshape(term.arranged(batch + down + across), joined({sizes(term, batch), last}));
  };
  const Value product = matmul(matrices(a, rows, depth), matrices(b, depth, columns));
  const auto leading = std::span(product.shape()).first(batch.size());
  return {reshape(product, joined({leading, sizes(a, rows), sizes(b, columns)})), order};
}

/// The output's letters, given those of all the inputs.
std::string output_letters(const std::string& equation, std::string all) {
  std::ranges::sort(all);
  int64_t unnamed = 0;
  std::string once = "...";
  for (const char letter : all) {
    if (letter < 'A') unnamed = static_cast<unsigned char>(letter);
    if (letter >= 'A' && std::ranges::count(all, letter) == 1) once += letter;
  }
  const size_t arrow = equation.find("->");
  const std::string text = arrow == std::string::npos ? once : equation.substr(arrow + 2);
  const bool has_dots = text.find("...") != std::string::npos;
  std::string letters = with_ellipsis(text, std::ssize(text) + (has_dots ? unnamed - 3 : 0));
  for (const char letter : letters) {
    if (std::ranges::count(letters, letter) > 1 || std::ranges::count(all, letter) == 0)
      fail("the output of {} repeats a letter or has a new one", quote(equation));
  }
  return letters;
}

Value einsum(OnnxCall& call) {
  std::string equation(call.text("equation", ""));
  std::erase(equation, ' ');
  const auto texts = split(std::string_view(equation).substr(0, equation.find("->")), ',');
  const Values inputs = call.alike_inputs(std::max<size_t>(texts.size(), 1));
  std::vector<Term> terms;
  std::string all;
  for (const Value x : inputs) {
    const std::string letters = with_ellipsis(texts.empty() ? "" : texts[terms.size()], x.rank());
    all += letters;
    terms.push_back(without_repeats({widen(x), letters}));
  }
  const std::string output = output_letters(equation, all);
  Term result = terms[0];
  for (size_t i = 1; i < terms.size(); ++i) {
    std::string needed = output;
    for (const Term& later : std::span(terms).subspan(i + 1)) needed += later.letters;
    result = contract(result, terms[i], needed);
  }
  return cast(summed_but_for(result, output).arranged(output), inputs[0].dtype());
}

/// By elimination, with the largest element of each column as its pivot.
Value determinant(OnnxCall& call) {
  const Value x = widen(call.input(0));
  const Expr size = size_along(x, -1);
  if (x.rank() < 2) fail("it needs matrices, not {}", x.type());
  const Shape batch(x.shape().begin(), x.shape().end() - 2);
  const Value matrices = reshape(expect_shape(x, joined({batch, Shape{size, size}}), "the input"),
                                 {element_count(batch), size, size});
  LoopBuilder loop(call.graph(), {matrices, full(x, {element_count(batch), 1, 1}, 1)});
  const Value a = loop.carried()[0];
  const Value step = reshape(loop.iteration(), {1});
  const Value row = positions(a, 1);
  const Value best = apply(Op::argmax, {where(lt(row, step), -1, abs(take(a, 2, step)))},
                           {.axis = 1, .keep_dims = true});
  const Value order = where(eq(row, step), best, where(eq(row, best), step, row));
  const Value swapped = apply(Op::gather, {a, positions(a, 0), order, positions(a, 2)});
  const Value pivot_row = take(swapped, 1, step);
  const Value pivot = take(pivot_row, 2, step);
  const Value factors = where(gt(row, step) & ne(pivot, 0), take(swapped, 2, step) / pivot, 0);
  const Value product = loop.carried()[1] * where(eq(best, step), pivot, -pivot);
  return cast(reshape(loop.repeat(size, {swapped - factors * pivot_row, product})[1], batch),
              call.input(0).dtype());
}

}  // namespace

Converters product_converters() {
  return {
      {"Det", determinant},
      {"Einsum", einsum},
      {"Gemm", gemm},
      {"GroupedMatMul", grouped_matmul},
      {"MatMul", [](OnnxCall& call) { return matmul(call.input(0), call.input(1)); }},
  };
}

}  // namespace supple::onnx

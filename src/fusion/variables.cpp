#include "fusion/variables.h"

#include <algorithm>

#include "sym/context.h"

namespace supple {

Expr shortened(Expr expr) {
  if (sym::is_long(expr) && !has_variables(expr)) return expr.node().context->abbreviation(expr);
  bool has_long_part = false;
  sym::for_each_atom(expr, [&](Expr atom) {
    has_long_part = has_long_part || sym::is_long(atom) ||
                    std::ranges::any_of(atom.node().operands, sym::is_long);
  });
  return has_long_part ? sym::map_parts(expr, [](Expr part) { return shortened(part); }) : expr;
}

Shape shorten_each(Shape sizes) {
  for (Expr& size : sizes) size = shortened(size);
  return sizes;
}

Index variables_for(sym::Context& context, const Shape& shape, int64_t first) {
  Index variables;
  for (const Expr size : shape) variables.push_back(context.index(first++, shortened(size)));
  return variables;
}

bool is_tangled(const Index& index) {
  constexpr int64_t max_weight = 200;
  return std::ranges::any_of(index, [](Expr position) { return position.weight() > max_weight; });
}

bool has_variables(Expr expr) {
  bool found = false;
  sym::for_each_atom(expr, [&](Expr atom) { found = found || atom.kind() == sym::Kind::index; });
  return found;
}

Expr volume(std::span<const Expr> variables) {
  Expr product = 1;
  for (const Expr variable : variables) product = product * sym::extent_of(variable);
  return product;
}

Expr position_of(std::span<const Expr> variables) {
  Shape extents;
  for (const Expr variable : variables) extents.push_back(sym::extent_of(variable));
  return flatten(variables, extents);
}

Expr in_first_row(Expr expr) {
  return sym::substitute(expr, [](Expr x) { return x.kind() == sym::Kind::index ? 0 : x; });
}

}  // namespace supple

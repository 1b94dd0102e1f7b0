// Walking, rebuilding and printing expressions.
#include <algorithm>
#include <iterator>

#include "sym/expr.h"
#include "sym/polynomial.h"

namespace supple::sym {
namespace {

bool is_variable(Expr expr) { return expr.kind() == Kind::symbol || expr.kind() == Kind::index; }

using NameOf = FunctionRef<std::string(Expr)>;

/// Text that can stand beside `*`, `//` or `%`.
std::string operand_text(Expr expr, NameOf name_of) {
  const Kind kind = expr.kind();
  const bool loose = kind == Kind::sum || kind == Kind::floor_div || kind == Kind::mod ||
                     (kind == Kind::constant && expr.constant() < 0);
  return loose ? "(" + to_string(expr, name_of) + ")" : to_string(expr, name_of);
}

std::string sum_text(const Terms& terms, NameOf name_of) {
  std::string text;
  for (const Term& term : terms) {
    const bool negative = term.coefficient < 0;
    const bool leads = text.empty();
    if (!leads) text += negative ? " - " : " + ";
    if (leads && negative) text += '-';
    const std::string magnitude = std::to_string(term.coefficient).substr(negative ? 1 : 0);
    if (magnitude == "1" && term.factors.size() == 1 && !(leads && negative)) {
      text += to_string(term.factors[0], name_of);
      continue;
    }
    if (magnitude != "1" || term.factors.empty())
      text += magnitude + (term.factors.empty() ? "" : "*");
    text += join(term.factors, "*", [&](Expr factor) { return operand_text(factor, name_of); });
  }
  return text;
}

/// Taking a min or a max of many parts one at a time would compare each pair again and again.
Expr in_halves(std::span<const Expr> parts, Expr (*combine)(Expr, Expr),
               FunctionRef<Expr(Expr)> change) {
  if (parts.size() == 1) return change(parts[0]);
  const size_t half = (parts.size() + 1) / 2;
  const Expr first = in_halves(parts.first(half), combine, change);
  return combine(first, in_halves(parts.subspan(half), combine, change));
}

}  // namespace

void for_each_atom(Expr expr, FunctionRef<void(Expr)> visit) {
  if (expr.is_constant()) return;
  for (const Term& term : expr.node().terms) {
    for (const Expr factor : term.factors) for_each_atom(factor, visit);
  }
  if (!is_variable(expr)) {
    for (const Expr operand : expr.node().operands) for_each_atom(operand, visit);
  }
  if (expr.kind() != Kind::sum) visit(expr);
}

bool contains(Expr expr, Expr atom) {
  bool found = false;
  for_each_atom(expr, [&](Expr part) { found = found || part == atom; });
  return found;
}

std::vector<Expr> symbols_in(Expr expr) {
  std::vector<Expr> symbols;
  std::vector<bool> is_seen;
  for_each_atom(expr, [&](Expr atom) {
    if (atom.kind() != Kind::symbol) return;
    const size_t number = atom.node().number;
    if (number >= is_seen.size()) is_seen.resize(2 * number + 1);
    if (!is_seen[number]) symbols.push_back(atom);
    is_seen[number] = true;
  });
  return symbols;
}

Expr map_parts(Expr expr, FunctionRef<Expr(Expr)> change) {
  if (expr.is_constant() || is_variable(expr)) return expr;
  const std::vector<Expr>& operands = expr.node().operands;
  const auto fold = [&](Expr (*combine)(Expr, Expr)) {
    Expr result = change(operands[0]);
    for (size_t i = 1; i < operands.size(); ++i) result = combine(result, change(operands[i]));
    return result;
  };
  switch (expr.kind()) {
    case Kind::floor_div: return fold(floor_div);
    case Kind::mod: return fold(mod);
    case Kind::min: return in_halves(operands, min, change);
    case Kind::max: return in_halves(operands, max, change);
    case Kind::broadcast: {
      std::vector<Expr> sizes;
      std::ranges::transform(operands, std::back_inserter(sizes), change);
      return broadcast_all(sizes);
    }
    case Kind::select: return select(change(operands[0]), change(operands[1]), change(operands[2]));
    default: break;
  }
  std::vector<Expr> products;
  for (const Term& term : expr.node().terms) {
    Expr& product = products.emplace_back(term.coefficient);
    for (const Expr factor : term.factors) product = product * change(factor);
  }
  return total(products);
}

Expr substitute(Expr expr, FunctionRef<Expr(Expr)> change) {
  if (is_variable(expr)) return change(expr);
  return map_parts(expr, [&](Expr part) { return substitute(part, change); });
}

Expr substitute(Expr expr, Expr variable, Expr value) {
  if (!contains(expr, variable)) return expr;
  return substitute(expr, [&](Expr found) { return found == variable ? value : found; });
}

std::string to_string(Expr expr, NameOf name_of) {
  const auto call = [&](std::string_view name) {
    const auto text = [&](Expr operand) { return to_string(operand, name_of); };
    return strformat("{}({})", name, join(expr.node().operands, ", ", text));
  };
  const auto infix = [&](std::string_view sign) {
    return join(expr.node().operands, sign, [&](Expr side) { return operand_text(side, name_of); });
  };
  switch (expr.kind()) {
    case Kind::symbol:
    case Kind::index: return name_of(expr);
    case Kind::floor_div: return infix("//");
    case Kind::mod: return infix("%");
    case Kind::min: return call("min");
    case Kind::max: return call("max");
    case Kind::broadcast: return call("broadcast");
    case Kind::select: return call("select");
    case Kind::sum: return sum_text(expr.node().terms, name_of);
    case Kind::constant: break;
  }
  return std::to_string(expr.constant());
}

std::string to_string(Expr expr) {
  return to_string(expr, [](Expr variable) {
    const Node& node = variable.node();
    return node.kind == Kind::symbol ? quote_if_needed(node.name) : strformat("#{}", node.number);
  });
}

}  // namespace supple::sym

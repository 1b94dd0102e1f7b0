#include "formats/aten/guards_code.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <map>

#include "base/fail.h"

namespace supple::aten {
namespace {

constexpr int max_guard_depth = 200;

struct Operator {
  std::string_view token;
  std::string_view function;
  int precedence;
};

constexpr int not_precedence = 3;
constexpr int sign_precedence = 7;

/// Python's, with each token before any that it starts with.
constexpr std::array operators = {Operator{"or", "Or", 1},
                                  Operator{"and", "And", 2},
                                  Operator{"==", "Equality", 4},
                                  Operator{"!=", "Unequality", 4},
                                  Operator{"<=", "LessThan", 4},
                                  Operator{">=", "GreaterThan", 4},
                                  Operator{"<", "StrictLessThan", 4},
                                  Operator{">", "StrictGreaterThan", 4},
                                  Operator{"+", "Add", 5},
                                  Operator{"-", "Add", 5},
                                  Operator{"**", "Pow", 8},
                                  Operator{"*", "Mul", 6},
                                  Operator{"//", "FloorDiv", 6},
                                  Operator{"/", "FloatTrueDiv", 6},
                                  Operator{"%", "PythonMod", 6}};

template <class... Operands>
Formula call_of(std::string_view function, Operands... operands) {
  Formula formula{Formula::Kind::call, std::string(function)};
  (formula.operands.push_back(std::move(operands)), ...);
  return formula;
}

Formula negated(Formula x) { return call_of("Mul", Formula{.number = int64_t{-1}}, std::move(x)); }

class GuardParser {
 public:
  GuardParser(std::string_view code, FunctionRef<Formula(const Steps&)> formula_at)
      : rest_(code), formula_at_(formula_at) {}

  Formula whole() {
    Formula formula = expression(0);
    if (!rest_.empty()) refuse();
    return formula;
  }

 private:
  [[noreturn]] void refuse() const { fail("cannot read it from {}", quote(rest_.substr(0, 40))); }

  bool is_at(std::string_view token) {
    while (rest_.starts_with(' ') || rest_.starts_with('\n')) rest_.remove_prefix(1);
    return rest_.starts_with(token) &&
           !(is_word(token.back()) && rest_.size() > token.size() && is_word(rest_[token.size()]));
  }

  bool accept(std::string_view token) {
    if (!is_at(token)) return false;
    rest_.remove_prefix(token.size());
    return true;
  }

  void expect(std::string_view token) {
    if (!accept(token)) refuse();
  }

  /// A name or a number, with the dots in it if `is_dotted`.
  std::string word(bool is_dotted) {
    size_t end = 0;
    const auto is_exponents_sign = [&] {
      return end > 1 && !is_identifier(rest_.substr(0, 1)) && rest_[end - 1] == 'e' &&
             (rest_[end] == '-' || rest_[end] == '+');
    };
    while (end < rest_.size() &&
           (is_word(rest_[end]) || (is_dotted && rest_[end] == '.') || is_exponents_sign()))
      ++end;
    if (end == 0) refuse();
    std::string found(rest_.substr(0, end));
    rest_.remove_prefix(end);
    return found;
  }

  Formula expression(int depth) {
    Formula value = operation(0, depth);
    if (!accept("if")) return value;
    Formula condition = operation(0, depth);
    expect("else");
    return call_of("Piecewise", call_of("ExprCondPair", std::move(value), std::move(condition)),
                   call_of("ExprCondPair", expression(depth + 1), parse_formula("True")));
  }

  /// Takes in the operators that bind more tightly than `outer`.
  Formula operation(int outer, int depth) {
    Formula left = operand(depth + 1);
    for (const Operator* last = nullptr;;) {
      const auto* next =
          std::ranges::find_if(operators, [&](const Operator& op) { return is_at(op.token); });
      if (next == operators.end() || next->precedence <= outer) return left;
      // Python reads `a < b < c` as two comparisons.
      if (last != nullptr && last->precedence == 4 && next->precedence == 4) refuse();
      expect(next->token);
      Formula right = operation(next->token == "**" ? sign_precedence : next->precedence, depth);
      if (next->token == "-") right = negated(std::move(right));
      const bool is_chain = last != nullptr && last->function == next->function &&
                            (next->precedence < not_precedence || next->function == "Add");
      if (!is_chain) left = call_of(next->function, std::move(left));
      left.operands.push_back(std::move(right));
      if (!is_chain || next->token == "**") ++depth;
      last = next;
    }
  }

  Formula operand(int depth) {
    if (depth > max_guard_depth) fail("it is nested more than {} deep", max_guard_depth);
    if (accept("not")) return call_of("Not", operation(not_precedence, depth));
    if (accept("-")) return negated(operation(sign_precedence, depth));
    if (accept("L")) return formula_at_(steps());
    if (accept("(")) {
      Formula inner = expression(depth);
      expect(")");
      return inner;
    }
    const std::string name = word(true);
    if (accept("(")) return function_call(name, depth);
    if (name == "inf" || name == "math.inf") return {.number = HUGE_VAL};
    Formula constant = parse_formula(name);
    if (constant.kind == Formula::Kind::symbol) fail("the name {} is not supported", quote(name));
    return constant;
  }

  Formula function_call(const std::string& name, int depth) {
    static const std::map<std::string_view, std::string_view> functions = {
        {"abs", "Abs"},
        {"float", "ToFloat"},
        {"math.ceil", "CeilToInt"},
        {"math.floor", "FloorToInt"},
        {"math.log2", "OpaqueUnaryFn_log2"},
        {"math.sqrt", "OpaqueUnaryFn_sqrt"},
        {"math.trunc", "TruncToInt"},
        {"max", "Max"},
        {"min", "Min"},
        {"round", "RoundToInt"},
        {"torch._sym_sqrt", "OpaqueUnaryFn_sqrt"},
        {"torch.sym_float", "ToFloat"},
        {"torch.sym_max", "Max"},
        {"torch.sym_min", "Min"}};
    const auto found = functions.find(name);
    if (found == functions.end()) fail("the function {} is not supported", quote(name));
    Formula formula = call_of(found->second, expression(depth));
    while ((formula.name == "Max" || formula.name == "Min") && accept(","))
      formula.operands.push_back(expression(depth));
    expect(")");
    return formula;
  }

  Steps steps() {
    Steps found;
    while (true) {
      if (accept(".")) {
        found.push_back(word(false));
        if (accept("()")) found.back() += "()";
      } else if (accept("['")) {
        const size_t end = rest_.find("']");
        if (end == std::string_view::npos) refuse();
        found.emplace_back(rest_.substr(0, end));
        rest_.remove_prefix(end + 2);
      } else if (accept("[")) {
        found.push_back(word(false));
        expect("]");
      } else {
        return found;
      }
    }
  }

  std::string_view rest_;
  FunctionRef<Formula(const Steps&)> formula_at_;
};

}  // namespace

Formula parse_guard(std::string_view code, FunctionRef<Formula(const Steps&)> formula_at) {
  return GuardParser(code, formula_at).whole();
}

}  // namespace supple::aten

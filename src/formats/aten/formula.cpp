#include "formats/aten/formula.h"

#include <cctype>
#include <charconv>
#include <cmath>

#include "base/integers.h"

namespace supple::aten {
namespace {

constexpr int max_formula_depth = 200;

class FormulaParser {
 public:
  explicit FormulaParser(std::string_view text) : text_(text), rest_(text) {}

  Formula whole() {
    Formula formula = next(0);
    if (!rest_.empty()) refuse();
    return formula;
  }

 private:
  [[noreturn]] void refuse() const { fail("cannot read the size {}", quote(text_)); }

  bool accept(char token) {
    while (rest_.starts_with(' ')) rest_.remove_prefix(1);
    if (!rest_.starts_with(token)) return false;
    rest_.remove_prefix(1);
    return true;
  }

  /// A name or a number, in quotes or not.
  std::string word() {
    const bool is_quoted = accept('\'');
    const size_t end = std::min(rest_.find_first_of(is_quoted ? "'" : "(),= "), rest_.size());
    std::string found(rest_.substr(0, end));
    rest_.remove_prefix(end);
    if (found.empty() || (is_quoted && !accept('\''))) refuse();
    return found;
  }

  static std::optional<Formula> constant(const std::string& word) {
    if (word == "true" || word == "True") return Formula{Formula::Kind::flag, "", int64_t{1}};
    if (word == "false" || word == "False") return Formula{Formula::Kind::flag, "", int64_t{0}};
    if (word == "oo" || word == "-oo")
      return Formula{.number = word[0] == '-' ? -HUGE_VAL : HUGE_VAL};
    const auto read = [&](auto number) -> std::optional<Formula> {
      const char* end = word.data() + word.size();
      const auto [stop, error] = std::from_chars(word.data(), end, number);
      if (stop != end || error != std::errc()) return std::nullopt;
      return Formula{.number = number};
    };
    const std::optional<Formula> integer = read(int64_t{0});
    return integer ? integer : read(0.0);
  }

  Formula next(int depth) {
    if (depth > max_formula_depth) refuse();
    Formula formula{Formula::Kind::call, word()};
    if (!accept('('))
      return constant(formula.name).value_or(Formula{Formula::Kind::symbol, formula.name});
    do {
      Formula operand = next(depth + 1);
      if (!accept('=')) {
        formula.operands.push_back(std::move(operand));
      } else if (const Formula setting = next(depth + 1); operand.name == "hint") {
        formula.number = setting.number;
      }
    } while (accept(','));
    if (!accept(')') || formula.operands.empty()) refuse();
    const Formula& first = formula.operands[0];
    if (formula.name == "Symbol") return {Formula::Kind::symbol, first.name, formula.number};
    if (formula.name == "Integer" && first.kind == Formula::Kind::number) return first;
    if (formula.name == "Float" && first.number) return {.number = as_real(*first.number)};
    return formula;
  }

  std::string_view text_;
  std::string_view rest_;
};

}  // namespace

Formula parse_formula(std::string_view text) { return FormulaParser(text).whole(); }

std::string to_string(const Formula& formula) {
  if (formula.kind == Formula::Kind::symbol) return formula.name;
  if (formula.kind == Formula::Kind::call)
    return strformat("{}({})", formula.name, join(formula.operands));
  return std::visit([](auto number) { return strformat("{}", number); },
                    formula.number.value_or(0));
}

}  // namespace supple::aten

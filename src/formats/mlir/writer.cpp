#include "formats/mlir/writer.h"

#include <algorithm>
#include <cmath>
#include <ranges>

namespace supple::mlir {
namespace {

using sym::Kind;

void append_hex(std::string& text, unsigned char byte) {
  constexpr std::string_view digits = "0123456789ABCDEF";
  text += digits[byte / 16];
  text += digits[byte % 16];
}

std::string literal_text(Number number, DType dtype) {
  number = convert(number, dtype);
  if (dtype == DType::boolean) return as_real(number) != 0 ? "true" : "false";
  if (!is_float(dtype)) return std::to_string(std::get<int64_t>(number));
  if (std::isfinite(as_real(number)))
    return strformat("{:.{}e}", as_real(number), dtype == DType::f64 ? 16 : 8);
  const Tensor bits = tensor_of(number, dtype);
  std::string text = "0x";
  for (int64_t i = size_of(dtype); i-- > 0;) append_hex(text, bits.data<unsigned char>()[i]);
  return text;
}

/// Flags are listed in nested brackets, as releases of MLIR pack their bits differently.
std::string listed(const Tensor& tensor, size_t axis, int64_t& position) {
  if (axis == tensor.rank()) return literal_text(element_at(tensor, position++), tensor.dtype());
  return "[" +
         join(first_axes(tensor.shape()[axis]), ", ",
              [&](int64_t) { return listed(tensor, axis + 1, position); }) +
         "]";
}

std::string elements_of(const Tensor& tensor) {
  constexpr int64_t max_listed = 8;
  int64_t position = 0;
  if (tensor.element_count() == 0) return "";
  if (tensor.element_count() <= max_listed || tensor.dtype() == DType::boolean)
    return listed(tensor, 0, position);
  const Tensor dense = tensor.dense();
  std::string text = "\"0x";
  for (const unsigned char byte : std::span(dense.data<unsigned char>(), dense.byte_count()))
    append_hex(text, byte);
  return text + '"';
}

}  // namespace

std::string typed(const Ssa& value) { return value.name + " : " + tensor_type(value.type); }

std::string_view element_type(DType dtype) {
  if (dtype == DType::boolean) return "i1";
  return to_string(dtype == DType::u8 ? DType::i8 : dtype);
}

std::string tensor_type(const Type& type) {
  if (type.is_list()) fail("MLIR has no type for {}", type);
  const std::string sizes = join(type.shape, "", [](Expr size) {
    return (size.is_constant() ? std::to_string(size.constant()) : "?") + "x";
  });
  return strformat("tensor<{}{}>", sizes, element_type(type.dtype));
}

std::string string_literal(std::string_view text) {
  std::string result = "\"";
  for (const unsigned char c : text) {
    if (c >= ' ' && c <= '~' && c != '"' && c != '\\') {
      result += static_cast<char>(c);
    } else {
      append_hex(result += '\\', c);
    }
  }
  return result + '"';
}

void Writer::nested(FunctionRef<void()> work) {
  scopes_.emplace_back();
  work();
  scopes_.pop_back();
}

const Name* Writer::find(Expr size) const {
  for (const auto& scope : scopes_ | std::views::reverse) {
    if (const auto found = scope.find(size); found != scope.end()) return &found->second;
  }
  return nullptr;
}

bool Writer::is_bound(Expr size) const {
  return std::ranges::all_of(sym::symbols_in(size),
                             [&](Expr symbol) { return find(symbol) != nullptr; });
}

Name Writer::size(Expr size) {
  if (const Name* known = find(size)) return *known;
  Name name = compute(size);
  bind(size, name);
  return name;
}

std::string Writer::sizes(const Shape& sizes) {
  return "[" +
         join(sizes, ", ",
              [&](Expr each) {
                return each.is_constant() ? std::to_string(each.constant()) : size(each);
              }) +
         "]";
}

Name Writer::product(int64_t coefficient, std::span<const Expr> atoms) {
  if (atoms.empty()) return size(coefficient);
  if (coefficient == 1 && atoms.size() == 1) return size(atoms[0]);
  const Expr whole = coefficient * element_count(atoms);
  if (const Name* known = find(whole)) return *known;
  const Name rest = product(1, coefficient == 1 ? atoms.first(atoms.size() - 1) : atoms);
  Name name =
      op("arith.muli {}, {} : index", rest, size(coefficient == 1 ? atoms.back() : coefficient));
  bind(whole, name);
  return name;
}

Name Writer::sum(const std::vector<sym::Term>& terms) {
  Name total;
  for (const sym::Term& term : terms) {
    const bool subtracts = term.coefficient == -1 && !total.empty();
    const Name product = this->product(subtracts ? 1 : term.coefficient, term.factors);
    total = total.empty()
                ? product
                : op("arith.{} {}, {} : index", subtracts ? "subi" : "addi", total, product);
  }
  return total;
}

Name Writer::divide(Expr size) {
  const Shape& operands = size.node().operands;
  const Name a = this->size(operands[0]);
  Name b = this->size(operands[1]);
  // A divisor may be 0 in the way that a `select` does not take.
  if (operands[1].range().low < 1) b = op("arith.maxsi {}, {} : index", b, this->size(1));
  if (operands[0].range().low >= 0)
    return op("arith.{} {}, {} : index", size.kind() == Kind::mod ? "remui" : "divui", a, b);
  Name quotient = op("arith.floordivsi {}, {} : index", a, b);
  if (size.kind() == Kind::floor_div) return quotient;
  return op("arith.subi {}, {} : index", a, op("arith.muli {}, {} : index", quotient, b));
}

Name Writer::compute(Expr size) {
  if (size.is_constant()) return op("arith.constant {} : index", size.constant());
  const Kind kind = size.kind();
  SUPPLE_ASSERT(kind != Kind::symbol);
  if (kind == Kind::index) return op("linalg.index {} : index", size.node().number);
  if (kind == Kind::sum) return sum(size.node().terms);
  if (kind == Kind::floor_div || kind == Kind::mod) return divide(size);
  Names x;
  for (const Expr operand : size.node().operands) x.push_back(this->size(operand));
  const auto choose = [&](std::string_view test, Expr bound, const Name& yes, const Name& no) {
    const Name holds = op("arith.cmpi {}, {}, {} : index", test, x[0], this->size(bound));
    return op("arith.select {}, {}, {} : index", holds, yes, no);
  };
  if (kind == Kind::select) return choose("sgt", 0, x[1], x[2]);
  for (const Name& next : std::span(x).subspan(1)) {
    x[0] = kind == Kind::broadcast
               ? choose("eq", 1, next, x[0])
               : op("arith.{} {}, {} : index", kind == Kind::min ? "minsi" : "maxsi", x[0], next);
  }
  return x[0];
}

void Writer::require(const sym::Constraint& constraint, std::string_view message) {
  const Name lhs = size(constraint.lhs);
  const auto compare = [&](std::string_view test, Expr rhs) {
    return op("arith.cmpi {}, {}, {} : index", test, lhs, size(rhs));
  };
  Name holds =
      compare(constraint.relation == sym::Relation::at_most ? "sle" : "eq", constraint.rhs);
  if (constraint.relation == sym::Relation::expands)
    holds = op("arith.ori {}, {} : i1", holds, compare("eq", 1));
  line("cf.assert {}, {}", holds, string_literal(message));
}

Name Writer::number(Number number, DType dtype) {
  if (dtype == DType::boolean) return op("arith.constant {}", literal_text(number, dtype));
  return op("arith.constant {} : {}", literal_text(number, dtype), element_type(dtype));
}

Ssa Writer::constant(const Tensor& tensor) {
  const Type type{tensor.dtype(), shape_of(tensor.shape())};
  return {op("arith.constant dense<{}> : {}", elements_of(tensor), tensor_type(type)), type};
}

}  // namespace supple::mlir

#include "ir/parse_fields.h"

#include <algorithm>
#include <numeric>

#include "base/files.h"
#include "sym/context.h"

namespace supple {

Expr FieldParser::size() {
  if (++depth_ > max_nesting) fail("a size is nested more than {} deep", max_nesting);
  Expr sum = product();
  while (!scanner_.at_line_end() && (scanner_.peek() == '+' || scanner_.peek() == '-')) {
    // The sign is the whole term's: `n - m//2` is not `n + (-m)//2`.
    const bool subtracts = scanner_.accept("-");
    if (!subtracts) scanner_.expect("+");
    const Expr term = product();
    sum = subtracts ? sum - term : sum + term;
  }
  --depth_;
  return sum;
}

Expr FieldParser::product() {
  Expr result = factor();
  // A size ends with its line, where `%` would otherwise swallow the next statement's result.
  while (!scanner_.at_line_end()) {
    if (scanner_.accept("*")) {
      result = result * factor();
    } else if (scanner_.accept("//")) {
      result = sym::floor_div(result, divisor());
    } else if (scanner_.accept("%")) {
      result = sym::mod(result, divisor());
    } else {
      break;
    }
  }
  return result;
}

Expr FieldParser::divisor() {
  const Expr value = factor();
  graph_.require({sym::Relation::at_most, 1, value}, [] { return "a divisor must be positive"; });
  return value;
}

Expr FieldParser::factor() {
  const int64_t sign = scanner_.accept("-") ? -1 : 1;
  if (scanner_.accept("(")) {
    const Expr inner = size();
    scanner_.expect(")");
    return inner * sign;
  }
  if (scanner_.peek() >= '0' && scanner_.peek() <= '9') return scanner_.integer() * sign;
  const std::string name = scanner_.name();
  return (scanner_.accept("(") ? call(name) : graph_.sizes().symbol(name)) * sign;
}

Expr FieldParser::call(std::string_view function) {
  Shape arguments = {size()};
  while (scanner_.accept(",")) arguments.push_back(size());
  scanner_.expect(")");
  if (function == "select" && arguments.size() == 3) {
    return sym::select(arguments[0], arguments[1], arguments[2]);
  }
  const auto fold = [&](Expr (*combine)(Expr, Expr)) {
    return std::accumulate(arguments.begin() + 1, arguments.end(), arguments[0], combine);
  };
  if (function == "min") return fold(sym::min);
  if (function == "max") return fold(sym::max);
  if (function == "broadcast") return fold(sym::broadcast);
  fail("there is no size function {} of {} arguments", quote(function), arguments.size());
}

Type FieldParser::type() {
  Type result;
  read(result.dtype);
  if (scanner_.peek() != '[') {
    const DType dtype = result.dtype;
    if (suits_scalar(dtype)) {
      return scalar_type(dtype);
    }
    fail("a scalar is bool, i64 or f64; write {}[] for a tensor of rank 0", dtype);
  }
  read(result.shape);
  if (scanner_.accept("@")) read(result.device);
  return result;
}

void FieldParser::read(bool& field) {
  field = scanner_.accept("true");
  if (!field && !scanner_.accept("false")) scanner_.fail_expecting("true or false");
}

void FieldParser::read(DType& field) {
  const std::optional<DType> dtype = parse_dtype(Scanner(scanner_).word());
  if (!dtype) scanner_.fail_expecting("a dtype");
  scanner_.word();
  field = *dtype;
}

void FieldParser::read(Device& field) {
  if (scanner_.accept("cpu")) return;
  if (!scanner_.accept("cuda")) scanner_.fail_expecting("a device");
  const int64_t ordinal = scanner_.accept(":") ? scanner_.integer() : 0;
  if (ordinal < 0 || ordinal > 255) fail("there is no device cuda:{}", ordinal);
  field = {Device::Kind::cuda, static_cast<int>(ordinal)};
}

void FieldParser::read(std::optional<Tensor>& field) {
  const Type declared = type();
  const std::optional<Dims> dims = static_dims(declared.shape);
  if (!dims) fail("a constant cannot have the type {}", declared);
  const Tensor wanted = Tensor::borrow(declared.dtype, *dims, nullptr);
  field = scanner_.accept("{") ? listed_tensor(wanted) : raw_tensor(wanted);
}

void FieldParser::read(std::shared_ptr<const HostFunction>& /*field*/) {
  fail("{} needs PyTorch to run it, so it cannot come from a file", scanner_.quoted());
}

Tensor FieldParser::listed_tensor(const Tensor& wanted) {
  const DType dtype = wanted.dtype();
  std::vector<Number> numbers;
  while (!scanner_.accept("}")) {
    if (!numbers.empty()) scanner_.expect(",");
    bool flag = false;
    if (dtype == DType::boolean) read(flag);
    numbers.push_back(dtype == DType::boolean ? int64_t{flag} : scanner_.number());
    if (is_integer(dtype) && convert(numbers.back(), dtype) != numbers.back()) {
      fail("{} does not fit in {}", as_real(numbers.back()), dtype);
    }
  }
  if (std::ssize(numbers) != wanted.element_count()) {
    fail("{} needs {} elements, not {}", wanted, wanted.element_count(), numbers.size());
  }
  Tensor tensor = Tensor::empty(dtype, wanted.shape());
  for (int64_t i = 0; i < std::ssize(numbers); ++i) {
    write_number(dtype, tensor.data() + i * size_of(dtype), numbers[i]);
  }
  return tensor;
}

Tensor FieldParser::raw_tensor(const Tensor& wanted) {
  MappedFile source;
  if (scanner_.accept("file")) {
    source = open_file_(scanner_.quoted());
  } else {
    scanner_.expect("hex");
    const std::string digits = scanner_.quoted();
    std::string bytes;
    for (size_t i = 0; i < digits.size(); i += 2) {
      bytes += parse_hex_byte(std::string_view(digits).substr(i, 2));
    }
    source = in_memory(std::move(bytes));
  }
  if (std::ssize(source.bytes) != wanted.byte_count()) {
    fail("{} needs {} bytes, not {}", wanted, wanted.byte_count(), source.bytes.size());
  }
  return Tensor::borrow(wanted.dtype(), wanted.shape(), source.bytes.data(), source.owner);
}

void AttributeList::read(Scanner& scanner, FieldParser& fields) {
  const std::string name = scanner.name();
  scanner.expect("=");
  if (std::ranges::count(info(op_).attributes, name, &Parameter::name) == 0)
    fail("{}: there is no attribute {}", op_, quote(name));
  if (!given_.insert(name).second) fail("{}: the attribute `{}` is given twice", op_, name);
  visit_attribute(name, [&](auto field) { fields.read(attributes_.*field); });
}

Attributes AttributeList::finish() {
  for (const Parameter& parameter : info(op_).attributes) {
    if (!parameter.optional && !given_.contains(parameter.name))
      fail("{}: the attribute `{}` is missing", op_, parameter.name);
  }
  return std::move(attributes_);
}

}  // namespace supple

#include "ir/print.h"

#include <unordered_map>

#include "base/number.h"

namespace supple {
namespace {

constexpr int64_t max_listed_elements = 64;

std::string hexadecimal(const Tensor& tensor) {
  constexpr std::string_view digits = "0123456789abcdef";
  const Tensor dense = tensor.dense();
  std::string text;
  text.reserve(2 * dense.byte_count());
  for (const unsigned char byte : std::span(dense.data<unsigned char>(), dense.byte_count())) {
    text += digits[byte >> 4];
    text += digits[byte & 15];
  }
  return text;
}

struct FieldPrinter {
  const PrintOptions& options;

  std::string operator()(bool flag) const { return flag ? "true" : "false"; }
  std::string operator()(double number) const { return number_text(number, DType::f64); }
  std::string operator()(const auto& field) const { return strformat("{}", field); }

  std::string operator()(const std::shared_ptr<const HostFunction>& host) const {
    return host ? quote(host->name) : "";
  }
  template <class Item>
  std::string operator()(const std::vector<Item>& items) const {
    return "[" + join(items) + "]";
  }

  std::string operator()(const std::optional<Tensor>& value) const {
    if (!value) return "";
    if (value->element_count() <= max_listed_elements) {
      const auto element = [&](int64_t i) {
        return number_text(element_at(*value, i), value->dtype());
      };
      return strformat("{}{{{}}}", *value, join(first_axes(value->element_count()), ", ", element));
    }
    if (!options.store_tensor) return strformat("{} hex \"{}\"", *value, hexadecimal(*value));
    return strformat("{} file {}", *value, quote(options.store_tensor(*value)));
  }
};

class Printer {
 public:
  explicit Printer(const PrintOptions& options) : options_(options) {}

  std::string print(const Graph& graph, const std::string& indent) {
    std::string text =
        strformat("graph({}) {{\n", join(graph.inputs(), ", ", [&](const Input& input) {
                    names_[input.value] = "%" + quote_if_needed(input.name);
                    return strformat("{}: {}", name_of(input.value), input.declared);
                  }));
    const std::string inner = indent + "  ";
    for (const sym::Check& check : graph.checks()) {
      text += strformat("{}require {}{}\n", inner, check.constraint, origin(check.reason));
    }
    for (const Node& node : graph.nodes()) {
      if (node.op != Op::input && node.op != Op::literal) text += inner + print(node, inner) + "\n";
    }
    size_t position = 0;
    const auto output_text = [&](const Output& output) {
      const bool is_named = output.name != default_output_name(position++);
      return (is_named ? quote_if_needed(output.name) + ": " : "") + name_of(output.value);
    };
    return text + inner + "return " + join(graph.outputs(), ", ", output_text) + "\n" + indent +
           "}";
  }

 private:
  std::string print(const Node& node, const std::string& indent) {
    const std::string results = join(node.results(), ", ", [&](Value result) {
      return names_[result] = strformat("%{}", next_name_++);
    });
    Values operands = node.operands;
    while (!operands.empty() && !operands.back()) operands.pop_back();
    std::string arguments;
    for (const Value operand : operands) arguments += ", " + name_of(operand);
    arguments += print_attributes(node, options_);
    for (const Region& region : node.regions) arguments += ", " + print(*region, indent);
    return strformat("{} = {}{}{}  // {}", results, node.op,
                     arguments.empty() ? "" : arguments.substr(1), origin(node.origin),
                     join(node.types));
  }

  std::string name_of(Value value) {
    if (!value) return "none";
    const std::optional<Tensor>& literal = value.attributes().value;
    if (value.op() != Op::literal || !literal) return names_.at(value);
    return number_text(element_at(*literal, 0), value.dtype());
  }

  [[nodiscard]] std::string origin(const std::string& place) const {
    return options_.origins && !place.empty() ? " at " + quote(place) : "";
  }

  const PrintOptions& options_;
  std::unordered_map<Value, std::string> names_;
  int next_name_ = 0;
};

}  // namespace

std::string print_attributes(const Node& node, const PrintOptions& options) {
  const FieldPrinter field_text{options};
  const Attributes defaults;
  std::string text;
  for (const Parameter& parameter : info(node.op).attributes) {
    visit_attribute(parameter.name, [&](auto field) {
      const std::string value = field_text(node.attributes.*field);
      if (parameter.optional && value == field_text(defaults.*field)) return;
      text += strformat(", {}={}", parameter.name, value);
    });
  }
  return text;
}

std::string print(const Graph& graph, const PrintOptions& options) {
  return strformat("sir {}\n{}\n", sir_version, Printer(options).print(graph, ""));
}

std::string default_output_name(size_t position) { return strformat("output{}", position); }

}  // namespace supple

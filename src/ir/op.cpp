#include "ir/op.h"

#include "base/fail.h"

namespace supple {
namespace {

using namespace trait;

std::vector<Parameter> parameters(std::string_view names) {
  std::vector<Parameter> result;
  for (const std::string_view name : split(names, ' ')) {
    const bool optional = name.ends_with('?');
    if (!name.ends_with('*')) result.push_back({name.substr(0, name.find('?')), optional});
  }
  return result;
}

OpInfo row(std::string_view name, unsigned traits, std::string_view operands,
           std::string_view attributes, TypeRule rule = TypeRule::same) {
  if (name.ends_with('_')) name.remove_suffix(1);  // The name is a C++ keyword.
  return {name, traits, parameters(operands), operands.ends_with('*'), parameters(attributes),
          rule};
}

const std::vector<OpInfo>& table() {
  static const std::vector<OpInfo> rows = {
#define SUPPLE_ELEMENTWISE(name, arity, traits, rule, ...) \
  row(#name, elementwise | (traits), (arity) == 1 ? "x" : "x y", "", TypeRule::rule),
#define SUPPLE_PRIMITIVE(name, rule, operands, attributes, traits) \
  row(#name, traits, operands, attributes),
#define SUPPLE_COMPOSITE(name, rule, operands, attributes) \
  row(#name, composite, operands, attributes),
#include "ir/ops.def"
  };
  return rows;
}

}  // namespace

const OpInfo& info(Op op) { return table()[static_cast<std::size_t>(op)]; }

std::optional<Op> parse_op(std::string_view name) {
  for (std::size_t position = 0; position < table().size(); ++position) {
    if (table()[position].name == name) return static_cast<Op>(position);
  }
  return std::nullopt;
}

Op combiner_of(Op op) {
  switch (op) {
    case Op::scatter: return Op::copy;
    case Op::reduce_prod:
    case Op::cumprod:
    case Op::scatter_mul: return Op::mul;
    case Op::reduce_min:
    case Op::trees_min:
    case Op::scatter_min: return Op::min;
    case Op::reduce_max:
    case Op::trees_max:
    case Op::scatter_max: return Op::max;
    case Op::trees_sum: break;
    default: SUPPLE_ASSERT(op == Op::reduce_sum || op == Op::cumsum || op == Op::scatter_add);
  }
  return Op::add;
}

}  // namespace supple

#include "runtime/bind.h"

#include <algorithm>

#include "base/memory.h"
#include "base/number.h"
#include "supple/gpu.h"

namespace supple {
namespace {

std::string type_text(const TensorInfo& info) {
  const auto size_text = [](const TensorInfo::Size& size) {
    return std::visit([](const auto& value) { return strformat("{}", value); }, size);
  };
  if (info.strings) return strformat("str[{}]", join(info.shape, ", ", size_text));
  if (!info.keys.empty() && info.shape.size() == 2)
    return strformat("map[{}]", size_text(info.shape[0]));
  return strformat("{}[{}]", info.dtype, join(info.shape, ", ", size_text));
}

[[noreturn]] void fail_input(const Port& port, const Tensor& given, const std::string& detail) {
  fail("input {} should be {}, but is {}: {}", quote(port.info.name), type_text(port.info), given,
       detail);
}

/// A plan for a GPU copies its inputs there.
bool can_reach(const Plan& plan, const Tensor& input) {
  return plan.target.is_gpu() || !input.device().is_gpu();
}

void check_dtypes_and_ranks(const Plan& plan, std::span<const Tensor> inputs) {
  if (inputs.size() != plan.inputs.size()) {
    const auto name = [](const Port& port) { return port.info.name; };
    fail("the program takes {} inputs ({}), but was given {}", plan.inputs.size(),
         join(plan.inputs, ", ", name), inputs.size());
  }
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Port& port = plan.inputs[i];
    const Tensor& given = inputs[i];
    if (given.dtype() != port.info.dtype) {
      fail_input(port, given,
                 strformat("its dtype is {}, not {}", long_name(given.dtype()),
                           long_name(port.info.dtype)));
    }
    if (given.rank() != port.shape.size()) {
      fail_input(port, given, strformat("its rank is {}, not {}", given.rank(), port.shape.size()));
    }
    if (given.data() == nullptr && given.element_count() > 0)
      fail_input(port, given, "it has no data");
    if (!can_reach(plan, given))
      fail_input(port, given, strformat("it is on {}, and the program on the CPU", given.device()));
  }
}

void check_sizes(const Plan& plan, std::span<const Tensor> inputs,
                 std::span<const int64_t> values) {
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Port& port = plan.inputs[i];
    for (size_t axis = 0; axis < port.shape.size(); ++axis) {
      const Slot slot = port.shape[axis];
      if (inputs[i].shape()[axis] == values[slot]) continue;
      std::string detail =
          strformat("axis {} has size {}, not {}", axis, inputs[i].shape()[axis], values[slot]);
      const auto source = std::ranges::find(plan.symbols, slot, &SymbolSource::slot);
      if (source != plan.symbols.end()) {
        detail +=
            strformat(", which is {} in input {}", std::get<std::string>(port.info.shape[axis]),
                      quote(plan.inputs[source->input].info.name));
      }
      fail_input(port, inputs[i], detail);
    }
  }
}

/// Returns false if a size overflows.
bool evaluate(const Plan& plan, std::span<const Tensor> inputs, std::span<int64_t> values) {
  for (const SymbolSource& source : plan.symbols) {
    const Tensor& input = inputs[source.input];
    values[source.slot] = source.axis ? input.shape()[*source.axis] : integer_in(input);
  }
  return plan.sizes.run(values);
}

bool holds(const PlanCheck& test, std::span<const int64_t> values) {
  return sym::holds(test.relation, values[test.lhs], values[test.rhs]);
}

}  // namespace

int64_t integer_in(const Tensor& scalar) {
  return std::get<int64_t>(scalar.device().is_gpu() ? element_at(to_device(scalar, {}), 0)
                                                    : element_at(scalar, 0));
}

std::string to_string(const TensorInfo& info) { return info.name + ": " + type_text(info); }

bool try_bind_sizes(const Plan& plan, std::span<const Tensor> inputs, std::span<int64_t> values) {
  const auto is_of_kind = [&](const Tensor& given, const Port& port) {
    return given.dtype() == port.info.dtype && given.rank() == port.shape.size() &&
           (given.data() != nullptr || given.element_count() == 0) && can_reach(plan, given);
  };
  const auto has_sizes = [&](const Tensor& given, const Port& port) {
    return std::ranges::equal(given.shape(), port.shape, {}, {},
                              [&](Slot slot) { return values[slot]; });
  };
  return std::ranges::equal(inputs, plan.inputs, is_of_kind) && evaluate(plan, inputs, values) &&
         std::ranges::equal(inputs, plan.inputs, has_sizes) &&
         std::ranges::all_of(plan.checks,
                             [&](const PlanCheck& test) { return holds(test, values); });
}

void bind_sizes(const Plan& plan, std::span<const Tensor> inputs, std::span<int64_t> values) {
  check_dtypes_and_ranks(plan, inputs);
  const bool fits = evaluate(plan, inputs, values);
  check_sizes(plan, inputs, values);
  for (const PlanCheck& test : plan.checks) {
    if (holds(test, values)) continue;
    std::vector<std::pair<std::string, int64_t>> symbols;
    for (const auto& [name, slot] : test.symbols) symbols.emplace_back(name, values[slot]);
    sym::fail_check(test.reason, test.relation, test.lhs_text, test.rhs_text, symbols);
  }
  if (!fits) fail("the sizes that follow from the inputs {} overflow 64 bits", join(inputs));
}

int64_t lay_out_arena(const Plan& plan, std::span<const int64_t> values,
                      std::span<int64_t> offsets) {
  const auto end_of = [&](size_t position) {
    const int64_t bytes = values[plan.buffers[plan.arena[position].buffer].bytes];
    return checked_add(offsets[position], aligned_size(bytes));
  };
  int64_t total = 0;
  for (size_t position = 0; position < plan.arena.size(); ++position) {
    int64_t offset = 0;
    for (const size_t lower : plan.arena[position].above) offset = std::max(offset, end_of(lower));
    offsets[position] = offset;
    total = std::max(total, end_of(position));
  }
  return total;
}

}  // namespace supple

#include "formats/aten/memory.h"

#include <algorithm>

#include "ops/indexing.h"

namespace supple::aten {
namespace {

/// PyTorch counts an empty axis as 1 in strides, where no element can tell the difference.
Formula without_floor_of_one(Formula formula) {
  for (Formula& operand : formula.operands) operand = without_floor_of_one(operand);
  if (formula.name == "Max" && formula.operands.size() == 2) {
    const Formula one{.number = int64_t{1}};
    if (formula.operands[0] == one) return formula.operands[1];
    if (formula.operands[1] == one) return formula.operands[0];
  }
  return formula;
}

void make_stale(Memory::Storage& storage, const Memory::Storage* from) {
  for (const auto& link : storage.twins) {
    const std::shared_ptr<Memory::Storage> twin = link.lock();
    if (!twin || twin.get() == from) continue;
    if (twin->is_input) fail("it writes to a tensor that may or may not be a view of an input");
    twin->is_stale = true;
    make_stale(*twin, &storage);
  }
}

}  // namespace

std::optional<Axes> dense_order(const TensorMeta& meta, Symbols& symbols) {
  const auto value_of = [&](const Formula& formula) {
    return symbols.knows(formula) ? symbols.exact(without_floor_of_one(formula)) : std::nullopt;
  };
  Axes left = first_axes(std::ssize(meta.sizes));
  Axes order;
  Expr expected = 1;
  while (!left.empty()) {
    auto next = std::find_if(left.rbegin(), left.rend(), [&](int64_t axis) {
      return value_of(meta.strides[axis]) == expected;
    });
    // An axis of size 1 may have any stride, and then it keeps its place.
    if (value_of(meta.sizes[left.back()]) == Expr(1) && next != left.rbegin() &&
        (next == left.rend() || value_of(meta.sizes[*next]) != Expr(1))) {
      next = left.rbegin();
    }
    if (next == left.rend()) {
      next = std::find_if(left.rbegin(), left.rend(),
                          [&](int64_t axis) { return value_of(meta.sizes[axis]) == Expr(1); });
    }
    const std::optional<Expr> size =
        next != left.rend() ? value_of(meta.sizes[*next]) : std::nullopt;
    if (!size) return std::nullopt;
    expected = expected * *size;
    order.insert(order.begin(), *next);
    left.erase(std::next(next).base());
  }
  return order;
}

void Memory::define(const std::string& name, Value value, const TensorMeta* meta) {
  bindings_[name] = {std::make_shared<Storage>(Storage{value, meta}), value, value};
}

void Memory::define_input(const std::string& name, Value value, const TensorMeta& meta) {
  define(name, value, &meta);
  find(name).storage->is_input = true;
}

void Memory::define_view(const std::string& name, const std::string& parent, Value view) {
  const std::shared_ptr<Storage> shared = find(parent).storage;
  bindings_[name] = {shared, shared->root, view};
}

void Memory::define_twin(const std::string& name, const std::string& parent, Value value,
                         const TensorMeta* meta) {
  const std::shared_ptr<Storage> other = find(parent).storage;
  define(name, value, meta);
  find(name).storage->twins.push_back(other);
  other->twins.push_back(find(name).storage);
}

Memory::Binding& Memory::find(const std::string& name) {
  const auto found = bindings_.find(name);
  if (found == bindings_.end()) fail("the value {} is not defined before it is used", quote(name));
  return found->second;
}

Value Memory::read(const std::string& name) {
  Binding& binding = find(name);
  if (binding.storage->is_stale)
    fail("{} may or may not share memory with a tensor that was written to", quote(name));
  if (binding.root != binding.storage->root) {
    binding.value = ops::replay_views(binding.root, binding.value, binding.storage->root);
    binding.root = binding.storage->root;
  }
  return binding.value;
}

void Memory::write(const std::string& name, Value values) {
  const Value view = read(name);
  Storage& storage = *find(name).storage;
  // The copy keeps a later walk up a chain of views from passing the root.
  storage.root = ops::apply(Op::copy, {ops::write_through(storage.root, view, values)});
  make_stale(storage, nullptr);
}

}  // namespace supple::aten

#include "ir/attributes.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "base/number.h"

namespace supple {
namespace {

template <class Field>
bool same(const Field& a, const Field& b) {
  return a == b;
}

bool same(double a, double b) { return std::bit_cast<int64_t>(a) == std::bit_cast<int64_t>(b); }

bool same(const std::optional<Tensor>& a, const std::optional<Tensor>& b) {
  if (!a || !b) return !a && !b;
  if (a->dtype() != b->dtype() || a->shape() != b->shape()) return false;
  if (a->element_count() == 0) return true;
  if (a->data() == b->data() && a->strides() == b->strides()) return true;
  return std::memcmp(a->dense().data(), b->dense().data(), a->byte_count()) == 0;
}

}  // namespace

bool operator==(const Attributes& a, const Attributes& b) {
  bool equal = true;
  for_each_attribute([&](auto /*name*/, auto field) { equal = equal && same(a.*field, b.*field); });
  return equal;
}

size_t hash_of(const Attributes& attributes) {
  size_t hash = hash_combine(attributes.start.hash(), attributes.size.hash());
  hash = hash_combine(hash, attributes.axis);
  for (const Expr size : attributes.shape) hash = hash_combine(hash, size.hash());
  if (!attributes.value) return hash;
  // A few elements tell weights apart without reading them all.
  const int64_t count = attributes.value->element_count();
  for (int64_t position = 0; position < std::min<int64_t>(count, 16); ++position) {
    hash = hash_combine(hash, std::hash<Number>()(element_at(*attributes.value, position)));
  }
  return hash_combine(hash, count);
}

}  // namespace supple

#include "formats/onnx/key_search.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "formats/onnx/classical.h"
#include "ops/indexing.h"

namespace supple::onnx {
namespace {

using namespace ops;

/// A table with an entry for each integer from the lowest key to the highest may be this many times
/// as long as the list of keys.
constexpr uint64_t max_table_spread = 16;

template <class Key>
Value search_keys(Value x, const Tensor& keys, Repeats repeats) {
  Graph& graph = x.graph();
  const int64_t absent = keys.element_count();
  std::map<Key, int64_t> known;
  for (int64_t i = 0; i < absent; ++i) {
    const Key key = std::get<Key>(element_at(keys, i));
    if (!std::isnan(key) && (repeats == Repeats::last || !known.contains(key))) known[key] = i;
  }
  if (known.empty()) return broadcast(constant(graph, tensor_of(absent, DType::i64)), x.shape());
  if constexpr (std::is_integral_v<Key>) {
    const int64_t low = known.begin()->first;
    const int64_t high = known.rbegin()->first;
    if (static_cast<uint64_t>(high) - static_cast<uint64_t>(low) <
        max_table_spread * known.size()) {
      Axes table(high - low + 1, absent);
      for (const auto [key, position] : known) table[key - low] = position;
      const Value clamped = clamp(x, low, high);
      const Value found = take(constant_vector(graph, table, DType::i64), 0, clamped - low);
      return where(eq(clamped, x), found, absent);
    }
  }
  std::vector<Key> sorted;
  Axes places;
  for (const auto [key, position] : known) {
    sorted.push_back(key);
    places.push_back(position);
  }
  // The last key repeats up to a power of two, so that each step of the search is alike.
  sorted.resize(std::bit_ceil(known.size()), known.rbegin()->first);
  places.resize(sorted.size(), known.rbegin()->second);
  const Value table = constant_vector(graph, sorted, x.dtype());
  Value at = constant(graph, tensor_of(int64_t{0}, DType::i64));
  for (int64_t step = std::ssize(sorted) / 2; step > 0; step /= 2)
    at = where(le(take(table, 0, at + step), x), at + step, at);
  return where(eq(take(table, 0, at), x), take(constant_vector(graph, places, DType::i64), 0, at),
               absent);
}

}  // namespace

Value positions_among(Value x, const Tensor& keys, Repeats repeats) {
  if (is_float(x.dtype()) != is_float(keys.dtype()))
    fail("it cannot look up {} among keys of {}", x.type(), keys.dtype());
  return is_float(x.dtype()) ? search_keys<double>(x, keys, repeats)
                             : search_keys<int64_t>(cast(x, DType::i64), keys, repeats);
}

}  // namespace supple::onnx

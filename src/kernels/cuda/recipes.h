// What a library has worked out for each shape that it has met.
#pragma once

#include <map>

namespace supple::cuda {

/// It forgets them all when it is full, so that an endless stream of shapes takes bounded memory.
template <class Key, class Recipe>
class Recipes {
 public:
  /// The result lasts until the next call.
  template <class Make>
  const Recipe& find(const Key& key, Make make) {
    if (const auto known = known_.find(key); known != known_.end()) return known->second;
    if (known_.size() == capacity) known_.clear();
    return known_.emplace(key, make()).first->second;
  }

 private:
  static constexpr std::size_t capacity = 8192;
  std::map<Key, Recipe> known_;
};

}  // namespace supple::cuda

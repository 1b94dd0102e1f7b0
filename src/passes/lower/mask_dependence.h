// What an attention mask's elements follow from: the query, the key, or the distance between them.
#pragma once

#include <optional>

#include "ir/graph.h"

namespace supple {

/// How an element of a mask, or of a value on the way to one, follows from its place.
struct Dependence {
  bool reads_query = false;
  /// What it grows by when the query and the key both move on by one, if that is always the same.
  std::optional<int64_t> drift = 0;
  bool is_position = false;  ///< Whether it is a position itself, which a float holds exactly.
};

/// The mask's last two axes are the queries and the keys, and neither has size 1.
Dependence dependence_of(Value mask);

}  // namespace supple

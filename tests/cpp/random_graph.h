// Seeded random graphs over the sizes a, b and c.
#pragma once

#include "support.h"

namespace supple::test {

struct RandomGraph {
  Graph graph;
  /// How far each output may be from the interpreter's, in the sense of `difference`.
  std::vector<double> tolerances;
};

/// Applies `steps` random ops. The same seed with fewer steps gives a prefix of the same graph,
/// which is how a failure is shrunk. Indices and divisors are valid by construction, and an inexact
/// value only meets ops that are continuous, so any difference is a fault.
RandomGraph random_graph(std::uint64_t seed, int steps);

}  // namespace supple::test

// What a plan's steps compute and move, and where its buffers lie, for given sizes.
#pragma once

#include <unordered_map>
#include <unordered_set>

#include "driver/block.h"
#include "kernels/gemm/formats.h"

namespace supple::inspect {

struct Work {
  /// A multiplication and an addition are two, and an `exp` is one.
  double operations = 0;
  /// The least that the step must read and write: each element that it needs, once.
  double bytes = 0;
};

struct ArenaLayout {
  struct Place {
    int64_t offset = 0;
    int64_t bytes = 0;
  };

  std::vector<Place> places;  ///< One for each of the variant's lifetimes.
  int64_t bytes = 0;
  int64_t live_bytes = 0;  ///< At the step where the most are.
};

/// A variant with the sizes of one run. Hold the mutex of its block.
class SizedPlan {
 public:
  /// Takes the run's values, by slot.
  SizedPlan(const CompiledPlan& variant, std::vector<int64_t> values);
  /// With the sizes that its arena was packed for, which need not pass its checks.
  static SizedPlan typical(const CompiledPlan& variant);

  /// Such as "batch = 2, seq = 9".
  [[nodiscard]] std::string symbols_text() const;
  [[nodiscard]] ArenaLayout arena() const;
  /// Only for the sizes of a real run, as is the next.
  Dims dims(const Shape& shape);
  /// One for each of the variant's notes.
  std::vector<Work> work();

 private:
  double count(Value value);
  double operations(const Node& node);
  Work work_of(const StepNote& note, const std::unordered_set<Value>& read_later);

  const CompiledPlan& variant_;
  std::vector<int64_t> values_;
  std::unordered_map<Expr, int64_t> known_;
};

struct ProductFormat {
  DType lhs = DType::f32;
  const WeightFormat* rhs = nullptr;
};

/// What the step's matmul, convolution or attention multiplies. `rhs` is null if it has none.
ProductFormat product_format(const StepNote& note);

/// The step's nodes with the views through which its library ops read, in the graph's order.
std::vector<const Node*> nodes_with_views(const StepNote& note);

}  // namespace supple::inspect

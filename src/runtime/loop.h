// Running a routine's loops.
#pragma once

#include <optional>

#include "runtime/routine.h"

namespace supple {

/// One run of a loop. A body that is one block on a CPU takes turn after turn in the same memory.
class LoopRun {
 public:
  LoopRun(const action::Loop& loop, std::span<const Tensor> inputs, size_t output_count);
  LoopRun(const LoopRun&) = delete;
  LoopRun& operator=(const LoopRun&) = delete;

  /// Takes the turns that are left, and gives the results.
  void finish(std::span<Tensor> outputs);

  /// Gives each of two loops a thread, where that is quicker than sharing out each turn, as it is
  /// for the two directions of a small recurrent layer. Both must then be finished.
  static void start_side_by_side(LoopRun& first, LoopRun& second);

 private:
  /// The pieces that the turns give for one result.
  class Joined {
   public:
    explicit Joined(Tensor head) : chunks_{std::move(head)} {}

    /// Where the next piece goes. At most `turns_left` will come, with this one.
    Tensor make_room(DType dtype, const Dims& shape, int64_t turns_left);
    void add(Tensor piece);
    Tensor whole();

   private:
    void close_chunk();

    std::vector<Tensor> chunks_;
    // The last chunk has room for `capacity_` pieces of this shape, and holds `count_`.
    Dims shape_;
    int64_t capacity_ = 0;
    int64_t count_ = 0;
  };

  [[nodiscard]] bool is_over() const { return has_stopped_ || iteration_ >= count_; }
  [[nodiscard]] std::span<Tensor> carried();
  /// The plan for the next turn, or null if that has to be an ordinary call of the body.
  [[nodiscard]] const Executor* choose_plan() const;
  [[nodiscard]] bool is_light(const Executor& plan);
  /// Goes on while the plan takes the turns and nothing sets `must_stop`. It compiles nothing.
  void take_turns(const Executor& plan, const std::atomic<bool>& must_stop);
  void take_turn();

  const action::Loop& loop_;
  std::vector<Tensor> arguments_;
  std::vector<Tensor> results_;  ///< Whether to go on, the carried values, and the pieces.
  std::vector<Joined> joined_;
  int64_t count_ = 0;
  int64_t iteration_ = 0;
  bool has_stopped_ = false;
};

}  // namespace supple

// One line of a generated kernel.
#pragma once

#include <optional>
#include <vector>

#include "base/number.h"
#include "ir/op.h"
#include "ir/type.h"

namespace supple {

/// Names a statement's result. A statement may be repeated in a later loop under the same name.
using Register = int;

/// Stands for the thread's scratch memory where a buffer's position would be.
inline constexpr int scratch_buffer = -1;

/// The type in which elements are in memory. There, any byte but 0 is a true boolean.
inline DType stored_as(DType dtype) { return dtype == DType::boolean ? DType::u8 : dtype; }

struct Statement {
  enum class Kind : std::uint8_t {
    constant,  ///< `number`.
    index,     ///< `expr`, as an i64.
    load,      ///< Element `expr` of `buffer`; zero where the guard is false.
    store,     ///< Writes the operand to element `expr` of `buffer`.
    /// The elementwise `op` on operands of one dtype. The 16-bit floats are only ever loaded,
    /// stored, copied and cast to and from f32. A `copy` may list further operands to wait for.
    apply,
    /// Fails unless the operand, counted from the end if negative and `wrap`, is in [0, `expr`).
    /// Gives `variable` that value, unless it is the constant 0. Its readers share the guard.
    check_index,
    /// Folds the operand with `op` over the inner variables. Scheduling turns it into the next
    /// three.
    reduce,
    start_reduction,   ///< Makes an accumulator for `op`, set to `number` in each lane.
    accumulate,        ///< Folds the second operand into the first, an accumulator.
    finish_reduction,  ///< The accumulator's value: folded across its lanes if `vectorized`.
    loop,              ///< Runs `body` for each value of `variable`.
    /// On a CPU, asks the cache for element `expr` of `buffer`, which need not exist. With an
    /// operand, `variable` has that value in `expr`.
    prefetch,
  };

  Kind kind = Kind::constant;
  Register result = -1;
  DType dtype = DType::f32;
  Op op = Op::copy;
  std::vector<Register> operands;
  /// A bool. Where it is false, the statement touches no memory and cannot fail.
  std::optional<Register> guard;
  Expr expr;
  /// In a vector loop, how `expr` changes from lane to lane, if by the same amount each time.
  std::optional<Expr> lane_stride;
  Expr variable;
  Number number;
  int buffer = 0;
  int failure = 0;  ///< The kernel returns 1 plus this when the statement fails.
  bool wrap = false;
  /// Of a loop: each lane takes one value of the variable. No vector loop is inside another.
  bool vectorized = false;
  /// Of a loop: it runs over the call's columns, not the variable's whole extent.
  bool over_columns = false;
  /// Of a vector loop: its length is always a multiple of this many lanes, up to 16.
  int lane_multiple = 1;
  /// Of an accumulator and its innermost loop: sums move to f64 after each block, so that a long
  /// one stays accurate.
  bool blocked = false;
  std::vector<Statement> body;

  [[nodiscard]] bool is_access() const { return kind == Kind::load || kind == Kind::store; }
  [[nodiscard]] bool can_fail() const {
    return kind == Kind::check_index || (has_trait(op, trait::divides) && is_integer(dtype));
  }
  /// Gives its result and the registers that it reads their new names.
  void rename(std::span<const Register> names);
};

}  // namespace supple

// The loop IR: what a generated kernel does, with its loops chosen and no trace of the graph.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/number.h"
#include "ir/op.h"
#include "ir/type.h"
#include "kernels/cuda/grid.h"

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

/// A hand-written GPU kernel, for elements of one dtype, which it may fold with `op`.
struct Builtin {
  std::string_view name;
  DType dtype = DType::u8;
  Op op = Op::copy;
};

struct Kernel {
  /// A call runs the body for some rows. A row is one value of each of these, in row-major order.
  std::vector<Expr> row_variables;
  /// Runs once in each call, before the rows. It leaves in scratch what they would all compute.
  std::vector<Statement> prologue;
  std::vector<Statement> body;
  int buffer_count = 0;
  /// What it takes as arguments: symbols, and on a GPU all that depends on no variable.
  std::vector<Expr> sizes;

  // On a GPU.
  std::optional<Grid> grid;
  bool is_wide = true;             ///< Whether its offsets have 64 bits, and not 32.
  std::optional<Builtin> builtin;  ///< If set, it has nothing else.

  // What the runtime needs in order to call it.
  Expr rows = 1;
  Expr columns = 1;
  Expr cell_work = 1;
  Expr scratch_bytes = 0;
};

/// Everything that decides the kernel's code and nothing else, so equal text means equal code.
std::string to_string(const Kernel& kernel);

/// A term of a sum, with all that depends on no variable gathered in `scale`.
struct ScaledProduct {
  Expr scale;
  std::vector<Expr> factors;
};

/// The terms of `expr`, which must be a sum, with one for each product of variables.
std::vector<ScaledProduct> gather_terms(Expr expr);

/// Calls `visit` on each statement, and then on those in its body.
template <class Statements, class Visit>
void for_each_statement(Statements& statements, const Visit& visit) {
  for (auto& statement : statements) {
    visit(statement);
    for_each_statement(statement.body, visit);
  }
}

}  // namespace supple

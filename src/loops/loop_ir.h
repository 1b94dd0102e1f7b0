// The loop IR: what a generated kernel does, with its loops chosen and no trace of the graph.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "fusion/statement.h"
#include "kernels/cuda/grid.h"
#include "library/descriptor.h"

namespace supple {

struct Kernel {
  /// A call runs the body for some rows. A row is one value of each of these, in row-major order.
  std::vector<Expr> row_variables;
  /// Runs once in each call, before the rows. It leaves in scratch what they would all compute.
  std::vector<Statement> prologue;
  std::vector<Statement> body;
  int buffer_count = 0;
  /// What it takes as arguments: symbols, and on a GPU all that depends on no variable.
  std::vector<Expr> sizes;

  /// On a CPU, how many of its vectors each step of a vector loop takes side by side.
  int vectors = 1;

  // On a GPU.
  std::optional<Grid> grid;
  bool is_wide = true;                      ///< Whether its offsets have 64 bits, and not 32.
  std::optional<library::Builtin> builtin;  ///< If set, it has nothing else.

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

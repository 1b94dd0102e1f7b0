// A plan: the steps that compute a graph for any sizes. It holds no IR, and never changes.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "kernels/cuda/grid.h"
#include "kernels/table.h"
#include "runtime/target.h"
#include "supple/tensor.h"
#include "supple/tensor_info.h"
#include "sym/constraint.h"
#include "sym/evaluator.h"

namespace supple {

static_assert(std::is_same_v<Slot, sym::Slot>);

struct Buffer {
  enum class Home : std::uint8_t { input, output, constant, arena };
  Home home = Home::arena;
  size_t position = 0;  ///< Among the plan's inputs, outputs or constants.
  Slot bytes = 0;
};

/// A buffer in the arena starts where the highest of the placements `above` ends.
struct Placement {
  BufferId buffer = 0;
  std::vector<std::uint32_t> above;  ///< Earlier placements, by position.
};

/// A call of a generated kernel.
struct KernelWork {
  size_t code = 0;  ///< Among the plan's distinct kernels.
  std::vector<BufferId> buffers;
  std::vector<Slot> sizes;
  Slot rows = 0;
  Slot columns = 0;
  Slot cell_work = 0;  ///< Scalar operations for one row and column, roughly.
  std::vector<KernelFailure> failures;
  size_t arguments = 0;   ///< Where a call keeps its buffers and sizes. Later kernels' are later.
  bool has_rows = false;  ///< Otherwise its columns are its outermost loop, if it has one.
  bool is_tiled = false;
  /// On a GPU, `rows` counts its packs, tiles or cells, and `columns` the packs in a cell.
  Grid grid;
};

/// A call of a kernel that was written ahead of time.
struct LibraryCall {
  const LibraryKernel* kernel = nullptr;
  Arguments arguments;
  /// Runs on each block of the result while that is in cache. It reads the result's buffer.
  std::optional<KernelWork> epilogue;
};

/// Writes a size as one i64. It is no kernel.
struct SizeWork {
  Slot size = 0;
  BufferId result = 0;
  bool is_read = true;  ///< By a later step.
};

struct Part {
  std::variant<KernelWork, LibraryCall, SizeWork> work;
  Slot extent = 0;  ///< The part is skipped when this is 0.
  /// Set on both halves of a long reduction, whose second half needs all of the first half's
  /// results. The threads must then meet between the step's parts.
  bool runs_alone = false;
};

/// The part itself if it is a generated kernel, or else its epilogue; null if it has none.
inline const KernelWork* generated_part(const Part& part) {
  if (const auto* call = std::get_if<LibraryCall>(&part.work))
    return call->epilogue ? &*call->epilogue : nullptr;
  return std::get_if<KernelWork>(&part.work);
}

/// What runs between two meetings of the threads. With several parts, each thread takes some of the
/// rows through all of them in turn, so that what one part writes is still in cache for the next.
struct Step {
  std::vector<Part> parts;
  /// How many rows there are to share out. Each part's outermost loop is a multiple of it. If it is
  /// absent, no part reads another's result, so each may be cut anywhere.
  std::optional<Slot> rows;
  Slot scratch_bytes = 0;  ///< What each thread needs for the generated kernels.
  /// Whether the parts are instead library calls to offer to `CpuKernel::try_bands`.
  bool is_banded = false;
};

/// An input or an output.
struct Port {
  TensorInfo info;
  std::vector<Slot> shape;
};

/// An output whose first rows along an axis are an input's. No step reads that input or writes
/// those rows: the call copies them first, unless the output takes the input's memory (`room.h`).
struct Growth {
  size_t input = 0;
  size_t output = 0;
  size_t axis = 0;
  Slot capacity = 0;  ///< A symbol: how many rows the output's strides leave room for.
};

/// Where a call finds a symbol's value: the size of an input's axis, or an integer input itself.
struct SymbolSource {
  Slot slot = 0;
  size_t input = 0;
  std::optional<size_t> axis;
};

/// A `sym::Check`, with its expressions as slots and as text.
struct PlanCheck {
  sym::Relation relation = sym::Relation::equal;
  Slot lhs = 0;
  Slot rhs = 0;
  std::string lhs_text;
  std::string rhs_text;
  std::string reason;
  std::vector<std::pair<std::string, Slot>> symbols;
};

/// On a GPU, its first kernel is the one that makes a dense copy of any tensor.
struct Plan {
  Target target;
  sym::Evaluator sizes;
  std::vector<Port> inputs;
  std::vector<Port> outputs;
  std::vector<SymbolSource> symbols;
  std::vector<PlanCheck> checks;
  std::vector<Tensor> constants;
  std::vector<Buffer> buffers;
  std::vector<Placement> arena;
  std::vector<Step> steps;
  size_t argument_count = 0;    ///< Of all the kernels.
  std::vector<Growth> growths;  ///< In the order of their outputs.
};

}  // namespace supple

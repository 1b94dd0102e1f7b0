// A plan: the steps that compute a graph for any sizes. It holds no IR, and never changes.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "kernels/cuda/grid.h"
#include "kernels/microkernels.h"
#include "runtime/target.h"
#include "supple/tensor.h"
#include "supple/tensor_info.h"
#include "sym/constraint.h"
#include "sym/evaluator.h"

namespace supple {

using sym::Slot;
using BufferId = std::uint32_t;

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

/// A way in which a kernel can fail.
struct KernelFailure {
  std::string place;
  /// For a bad index, the size that it was checked against. Otherwise it divided by zero.
  std::optional<Slot> limit;
};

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

/// A library kernel's operand. The offset and strides count elements.
struct Strided {
  BufferId buffer = 0;
  Slot offset = 0;
  std::vector<Slot> strides;
};

enum class Activation : std::uint8_t { none, relu, gelu };

struct MatmulWork {
  std::vector<Slot> batch;
  Slot rows = 0;
  Slot columns = 0;
  Slot depth = 0;
  Strided lhs;
  Strided rhs;
  bool rhs_is_packed = false;
  BufferId result = 0;
  std::optional<KernelWork> epilogue;  ///< Rewrites the result in place, block by block.

  // The rest is for a GPU.
  DType dtype = DType::f32;  ///< Of the operands.
  DType result_dtype = DType::f32;
  std::optional<Strided> bias;
  Activation activation = Activation::none;
};

/// `Convolution` describes the fields.
struct ConvolutionWork {
  struct Axis {
    Slot input = 0;
    Slot output = 0;
    Slot size = 0;
    Slot stride = 0;
    Slot dilation = 0;
    Slot before = 0;
  };

  std::vector<Axis> axes;
  Slot images = 0;
  Slot channels = 0;
  Slot filter_count = 0;
  int64_t groups = 1;
  Strided x;
  Strided filters;
  bool is_packed = false;
  bool is_depthwise = false;
  std::optional<Strided> bias;
  float low = 0;
  float high = 0;
  std::optional<BufferId> transformed;
  int64_t tile_side = 0;
  BufferId result = 0;
  std::optional<KernelWork> epilogue;
  DType dtype = DType::f32;  ///< A GPU takes others too.
};

struct AttentionWork {
  std::vector<Slot> batch;
  Slot queries = 0;
  Slot keys = 0;
  Slot depth = 0;
  Slot width = 0;
  Strided q;
  Strided k;
  Strided v;
  std::optional<Strided> bias;
  std::optional<Strided> keep;
  Strided result;
  ScoreOptions options;

  // The rest is for a GPU.
  DType dtype = DType::f32;
  size_t code = 0;  ///< The kernel for the calls that cuDNN declines.
};

struct AxisOptions {
  enum class Kind : std::uint8_t { scan, sort, scatter };
  enum class Combine : std::uint8_t { replace, add, multiply, min, max };

  Kind kind = Kind::scan;
  Combine combine = Combine::replace;
  DType dtype = DType::i64;  ///< Of the source.
  bool descending = false;
  bool wrap = false;
};

/// A scan, a sort or a scatter. `AxisJob` describes the fields.
struct AxisWork {
  AxisOptions options;
  Slot outer = 0;
  Slot length = 0;
  Slot inner = 0;
  Slot count = 0;
  BufferId source = 0;
  BufferId positions = 0;
  BufferId updates = 0;
  BufferId result = 0;
  std::string place;
  /// On a GPU: a scan's kernel, a sort's, or a scatter's to check, to sort and to write.
  std::vector<size_t> codes;
};

/// Writes a size as one i64. It is no kernel.
struct SizeWork {
  Slot size = 0;
  BufferId result = 0;
  bool is_read = true;  ///< By a later step.
};

struct Part {
  std::variant<KernelWork, MatmulWork, ConvolutionWork, AttentionWork, AxisWork, SizeWork> work;
  Slot extent = 0;  ///< The part is skipped when this is 0.
  /// Whether all of it must end before the next part starts, or start after the last has ended.
  bool runs_alone = false;
};

/// The part itself if it is a generated kernel, or else its epilogue; null if it has none.
inline const KernelWork* generated_part(const Part& part) {
  if (const auto* matmul = std::get_if<MatmulWork>(&part.work))
    return matmul->epilogue ? &*matmul->epilogue : nullptr;
  if (const auto* convolution = std::get_if<ConvolutionWork>(&part.work))
    return convolution->epilogue ? &*convolution->epilogue : nullptr;
  return std::get_if<KernelWork>(&part.work);
}

/// Several parts are kernels and small matmuls, which run as one: each thread takes a share of the
/// work through all of them.
struct Step {
  std::vector<Part> parts;
  /// The rows that the shares are cut from. If there is none, no part reads another's result.
  std::optional<Slot> rows;
  Slot scratch_bytes = 0;  ///< For each thread.
  /// Whether the parts are instead convolutions that may run in bands, as `try_bands` has them.
  bool is_banded = false;
};

/// An input or an output.
struct Port {
  TensorInfo info;
  std::vector<Slot> shape;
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
  size_t argument_count = 0;  ///< Of all the kernels.
};

}  // namespace supple

// What the compiler knows of a library op: how to call its kernel, and what the call allows.
//
// Fusion, planning and the report ask a descriptor, and never which op they have.
#pragma once

#include <optional>

#include "kernels/cpu.h"
#include "library/layouts.h"

namespace supple::library {

/// A GPU kernel of ours, for elements of one dtype, which it may fold with `op`.
struct Builtin {
  std::string_view name;
  DType dtype = DType::u8;
  Op op = Op::copy;
};

/// What a call can be in a run of calls that go a band of rows at a time.
enum class BandRole : std::uint8_t {
  none,
  first,      ///< It can make the input of a `windowed` one.
  windowed,   ///< Its rows read the input's rows above and below their own.
  pointwise,  ///< It can be first, or read the result of a `windowed` one.
};

/// A call of a library kernel, with sizes as expressions. `Arguments` is its form in a plan.
struct CallDraft {
  std::string_view kernel;  ///< A name in `kernels/table.cpp`.
  std::vector<StridedView> operands;
  StridedView result;
  Shape sizes;
  std::vector<std::pair<std::string, double>> attributes;
  std::vector<Builtin> gpu_kernels;
  /// The call is skipped when this is 0. By default it is the number of results.
  std::optional<Expr> extent;
  /// If the kernel checks indices, the size that they must be below.
  std::optional<Expr> index_limit;
  /// If the kernel takes an epilogue, the row stride with which it can hold a transient result.
  std::optional<Expr> transient_stride;
  /// Whether any rows can be computed alone, cheaply, and from those rows of the first operand. The
  /// operands then have the result's leading axes.
  bool has_independent_rows = false;
  BandRole band_role = BandRole::none;
};

struct Descriptor {
  CallDraft (*on_cpu)(const Node&, Layouts&, Isa);
  CallDraft (*on_gpu)(const Node&, Layouts&) = nullptr;
  /// Multiplications and additions. By default there is one for each element of the result.
  Expr (*operations)(const Node&) = nullptr;
  /// Operands past these repeat others in another form, so a call's bytes leave them out.
  size_t counted_operands = SIZE_MAX;
  /// Whether the result's leading axes may lie in any order, and so in the one that its reader
  /// wants.
  bool writes_any_order = false;
};

#define SUPPLE_LIBRARY(name, rule, operands, attributes, traits, descriptor) \
  extern const Descriptor descriptor;
#include "ir/ops.def"

/// Null unless it is a library op.
constexpr const Descriptor* descriptor_of(Op op) {
  // NOLINTBEGIN(bugprone-branch-clone): several ops share a descriptor.
  switch (op) {
#define SUPPLE_LIBRARY(name, rule, operands, attributes, traits, descriptor) \
  case Op::name: return &(descriptor);
#include "ir/ops.def"
    default: return nullptr;
  }
  // NOLINTEND(bugprone-branch-clone)
}

inline bool writes_any_order(Op op) {
  return descriptor_of(op) != nullptr && descriptor_of(op)->writes_any_order;
}

}  // namespace supple::library

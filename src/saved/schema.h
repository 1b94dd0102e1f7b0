// What a `.supple` file holds of each struct, in order. docs/format.md says how it may change.
#pragma once

#include "runtime/routine.h"
#include "saved/records.h"
#include "saved/saved_program.h"

namespace supple {

auto fields(saved::Is<TensorInfo> auto& x) { return std::tie(x.name, x.dtype, x.shape); }
auto fields(saved::Is<Labels> auto& x) { return std::tie(x.strings, x.string_values, x.maps); }
auto fields(saved::Is<Target> auto& x) { return std::tie(x.isa, x.capability); }
auto fields(saved::Is<Buffer> auto& x) { return std::tie(x.home, x.position, x.bytes); }
auto fields(saved::Is<Placement> auto& x) { return std::tie(x.buffer, x.above); }
auto fields(saved::Is<KernelFailure> auto& x) { return std::tie(x.place, x.limit); }
auto fields(saved::Is<Grid> auto& x) { return std::tie(x.mapping, x.pack, x.kept_packs); }
auto fields(saved::Is<KernelWork> auto& x) {
  return std::tie(x.code, x.buffers, x.sizes, x.rows, x.columns, x.cell_work, x.failures,
                  x.arguments, x.has_rows, x.is_tiled, x.grid);
}
auto fields(saved::Is<Operand> auto& x) {
  return std::tie(x.buffer, x.dtype, x.offset, x.shape, x.strides, x.format);
}
auto fields(saved::Is<Arguments> auto& x) {
  return std::tie(x.operands, x.result, x.is_transient, x.sizes, x.attributes, x.failure,
                  x.gpu_codes);
}
auto fields(saved::Is<LibraryCall> auto& x) { return std::tie(x.kernel, x.arguments, x.epilogue); }
auto fields(saved::Is<SizeWork> auto& x) { return std::tie(x.size, x.result, x.is_read); }
auto fields(saved::Is<Part> auto& x) { return std::tie(x.work, x.extent, x.runs_alone); }
auto fields(saved::Is<Step> auto& x) {
  return std::tie(x.parts, x.rows, x.scratch_bytes, x.is_banded);
}
auto fields(saved::Is<Port> auto& x) { return std::tie(x.info, x.shape); }
auto fields(saved::Is<Growth> auto& x) { return std::tie(x.input, x.output, x.axis, x.capacity); }
auto fields(saved::Is<SymbolSource> auto& x) { return std::tie(x.slot, x.input, x.axis); }
auto fields(saved::Is<PlanCheck> auto& x) {
  return std::tie(x.relation, x.lhs, x.rhs, x.lhs_text, x.rhs_text, x.reason, x.symbols);
}
auto fields(saved::Is<Plan> auto& x) {
  return std::tie(x.target, x.sizes, x.inputs, x.outputs, x.symbols, x.checks, x.constants,
                  x.buffers, x.arena, x.steps, x.argument_count, x.growths);
}
auto fields(saved::Is<Stage> auto& x) {
  return std::tie(x.inputs, x.outputs, x.action, x.last_reads);
}
auto fields(saved::Is<Routine> auto& x) {
  return std::tie(x.blocks, x.stages, x.outputs, x.tensor_count);
}

namespace sym {
auto fields(saved::Is<Evaluator::Instruction> auto& x) {
  return std::tie(x.code, x.result, x.a, x.b, x.c);
}
}  // namespace sym

namespace action {
auto fields(saved::Is<RunBlock> auto& x) { return std::tie(x.block); }
auto fields(saved::Is<GiveConstant> auto& x) { return std::tie(x.value); }
auto fields(saved::Is<Measure> auto& x) { return std::tie(x.axis); }
auto fields(saved::Is<ReadSize> auto& x) { return std::tie(x.place); }
auto fields(saved::Is<DrawSeed> auto& /*x*/) { return std::tie(); }
auto fields(saved::Is<Branch> auto& x) { return std::tie(x.symbol_count, x.regions); }
auto fields(saved::Is<Loop> auto& x) { return std::tie(x.symbol_count, x.joined_count, x.body); }
}  // namespace action

namespace saved {

/// A build's weight. Plans name it by its position.
struct Weight {
  DType dtype = DType::f32;
  std::vector<int64_t> shape;
  BlobId blob = 0;
  /// If not empty, the weight is panels, and the blob holds another target's, which are wider.
  /// These are the panels, the rows and the elements in a row, first of its own and then of those.
  std::vector<int64_t> panel_shapes;
};

auto fields(Is<Weight> auto& x) { return std::tie(x.dtype, x.shape, x.blob, x.panel_shapes); }
auto fields(Is<Build> auto& x) { return std::tie(x.target, x.explanation, x.weights, x.routine); }
auto fields(Is<Contents> auto& x) {
  return std::tie(x.inputs, x.outputs, x.graph, x.metadata, x.builds, x.labels,
                  x.has_unread_padding);
}

}  // namespace saved
}  // namespace supple

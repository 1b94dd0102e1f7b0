// What planning for a CPU and for a GPU share: buffers, slots, and the steps that tasks become.
#pragma once

#include <unordered_set>

#include "loops/alternatives.h"
#include "plan/chains.h"
#include "plan/planner.h"

namespace supple {

class PlanBuilder {
 public:
  PlanBuilder(const Graph& graph, Target target);
  virtual ~PlanBuilder() = default;

  PlanDraft build();

 protected:
  virtual std::vector<Chain> chains_of(std::span<const Task> tasks) = 0;
  /// `partials` is the buffer between the two halves of a reduction.
  virtual void add_kernels(const Alternative& alternative, BufferId partials,
                           std::vector<Part>& parts) = 0;
  /// Adds what only this back end has.
  virtual void complete(LibraryCall& call, const Task& task) = 0;

  Slot slot(Expr size) { return plan().sizes.slot(size); }
  /// The buffer of a stored value, which the step being planned keeps alive.
  BufferId buffer(Value value);
  void need_scratch(Expr bytes) { scratch_bytes_ = sym::max(scratch_bytes_, bytes); }
  /// The kernel's position among the distinct ones.
  size_t number_of(Kernel kernel);
  KernelWork kernel_work(const Dataflow& flow, Kernel kernel, BufferId partials);
  [[nodiscard]] const Storage& storage() const { return storage_; }

 private:
  Plan& plan() { return draft_.plan; }
  std::vector<Slot> slots(std::span<const Expr> sizes);
  void add_growths();
  [[nodiscard]] size_t position_of_input(Value value) const;
  Buffer new_buffer(Value value, BufferId id);
  Buffer arena_buffer(BufferId id, Expr bytes);
  Operand operand(const library::StridedView& view);
  void add_parts(const Task& task, std::vector<Part>& parts);
  void add_alternatives(const Dataflow& flow, std::vector<Part>& parts);
  LibraryCall library_call(const Task& task);

  const Graph& graph_;
  Storage storage_;
  PlanDraft draft_;
  Expr scratch_bytes_;  ///< Of the step being planned.
  std::unordered_set<Value> read_;
  std::unordered_set<Value> transient_;  ///< Their buffers are empty.
  std::unordered_map<Value, BufferId> buffers_;
  std::unordered_map<std::string, size_t> kernel_numbers_;
};

PlanDraft plan_for_cpu(const Graph& graph, Target target);
PlanDraft plan_for_gpu(const Graph& graph, Target target);

}  // namespace supple

#include "kernels/cuda/dnn_graph.h"

namespace supple::cuda {
namespace {

constexpr size_t max_engines = 8;

class Descriptor {
 public:
  explicit Descriptor(int kind) {
    Handle handle = nullptr;
    dnn().cudnnBackendCreateDescriptor(kind, &handle);
    owned_ = {handle, dnn().cudnnBackendDestroyDescriptor.unchecked};
  }

  template <class Values>
  Descriptor& set_all(int attribute, int type, const Values& values) {
    dnn().cudnnBackendSetAttribute(get(), attribute, type, std::ssize(values),
                                   static_cast<const void*>(values.data()));
    return *this;
  }
  template <class Value>
  Descriptor& set(int attribute, int type, Value value) {
    return set_all(attribute, type, std::array{value});
  }
  Descriptor& link(int attribute, Handle other) {
    return set(attribute, CUDNN_TYPE_BACKEND_DESCRIPTOR, other);
  }
  Descriptor& in_f32(int attribute) {
    return set<int>(attribute, CUDNN_TYPE_DATA_TYPE, CUDNN_DATA_FLOAT);
  }

  [[nodiscard]] Owned finish() const {
    dnn().cudnnBackendFinalize(get());
    return owned_;
  }
  [[nodiscard]] Handle get() const { return owned_.get(); }
  [[nodiscard]] const Owned& owned() const { return owned_; }

 private:
  Owned owned_;
};

/// The engines that cuDNN suggests, best first.
std::vector<Descriptor> engines_for(Handle heuristic) {
  std::vector<Descriptor> engines;
  std::array<Handle, max_engines> handles{};
  for (Handle& handle : handles)
    handle = engines.emplace_back(CUDNN_BACKEND_ENGINECFG_DESCRIPTOR).get();
  int64_t count = 0;
  dnn().cudnnBackendGetAttribute(heuristic, CUDNN_ATTR_ENGINEHEUR_RESULTS,
                                 CUDNN_TYPE_BACKEND_DESCRIPTOR, max_engines, &count,
                                 static_cast<void*>(handles.data()));
  while (std::ssize(engines) > count) engines.pop_back();
  return engines;
}

}  // namespace

void DnnPlan::run(const DnnSession& session, std::span<void* const> addresses,
                  void* workspace) const {
  SUPPLE_ASSERT(addresses.size() == ids.size());
  const Owned pack =
      Descriptor(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR)
          .set_all(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR, addresses)
          .set_all(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, CUDNN_TYPE_INT64, ids)
          .set(CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR, workspace)
          .finish();
  dnn().cudnnBackendExecute(session.handle(), parts.back().get(), pack.get());
}

Handle DnnGraph::keep(Owned descriptor) {
  return plan_.parts.emplace_back(std::move(descriptor)).get();
}

DnnGraph::Value DnnGraph::tensor(DType dtype, const Sizes& shape, const Sizes& strides, Home home) {
  const int64_t id = std::ssize(plan_.parts) + 1;
  if (home != Home::nowhere) plan_.ids.push_back(id);
  return {keep(Descriptor(CUDNN_BACKEND_TENSOR_DESCRIPTOR)
                   .set(CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE, dnn_type(dtype))
                   .set_all(CUDNN_ATTR_TENSOR_DIMENSIONS, CUDNN_TYPE_INT64, shape)
                   .set_all(CUDNN_ATTR_TENSOR_STRIDES, CUDNN_TYPE_INT64, strides)
                   .set(CUDNN_ATTR_TENSOR_UNIQUE_ID, CUDNN_TYPE_INT64, id)
                   .set(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, CUDNN_TYPE_INT64, dnn_alignment)
                   .set(CUDNN_ATTR_TENSOR_IS_VIRTUAL, CUDNN_TYPE_BOOLEAN, home == Home::nowhere)
                   .set(CUDNN_ATTR_TENSOR_IS_BY_VALUE, CUDNN_TYPE_BOOLEAN, home == Home::host)
                   .finish())};
}

DnnGraph::Value DnnGraph::stored(DType dtype, const Sizes& shape, const Sizes& strides) {
  return tensor(dtype, shape, strides, Home::gpu);
}

DnnGraph::Value DnnGraph::scalar() {
  return tensor(DType::f32, {1, 1, 1, 1}, {1, 1, 1, 1}, Home::host);
}

DnnGraph::Value DnnGraph::temporary(const Sizes& shape, DType dtype) {
  return tensor(dtype, shape, {shape[1] * shape[2] * shape[3], shape[2] * shape[3], shape[3], 1},
                Home::nowhere);
}

DnnGraph::Value DnnGraph::matmul(Value lhs, Value rhs, Value result) {
  Handle kind = keep(
      Descriptor(CUDNN_BACKEND_MATMUL_DESCRIPTOR).in_f32(CUDNN_ATTR_MATMUL_COMP_TYPE).finish());
  operations_.push_back(keep(Descriptor(CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR)
                                 .link(CUDNN_ATTR_OPERATION_MATMUL_ADESC, lhs.descriptor)
                                 .link(CUDNN_ATTR_OPERATION_MATMUL_BDESC, rhs.descriptor)
                                 .link(CUDNN_ATTR_OPERATION_MATMUL_CDESC, result.descriptor)
                                 .link(CUDNN_ATTR_OPERATION_MATMUL_DESC, kind)
                                 .finish()));
  return result;
}

DnnGraph::Value DnnGraph::pointwise(int mode, Value x, std::optional<Value> y, Value result) {
  Handle kind = keep(Descriptor(CUDNN_BACKEND_POINTWISE_DESCRIPTOR)
                         .set(CUDNN_ATTR_POINTWISE_MODE, CUDNN_TYPE_POINTWISE_MODE, mode)
                         .in_f32(CUDNN_ATTR_POINTWISE_MATH_PREC)
                         .finish());
  Descriptor operation(CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR);
  operation.link(CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR, kind)
      .link(CUDNN_ATTR_OPERATION_POINTWISE_XDESC, x.descriptor)
      .link(CUDNN_ATTR_OPERATION_POINTWISE_YDESC, result.descriptor);
  if (y) operation.link(CUDNN_ATTR_OPERATION_POINTWISE_BDESC, y->descriptor);
  operations_.push_back(keep(operation.finish()));
  return result;
}

DnnGraph::Value DnnGraph::reduce(int mode, Value x, Value result) {
  Handle kind =
      keep(Descriptor(CUDNN_BACKEND_REDUCTION_DESCRIPTOR)
               .set(CUDNN_ATTR_REDUCTION_OPERATOR, CUDNN_TYPE_REDUCTION_OPERATOR_TYPE, mode)
               .in_f32(CUDNN_ATTR_REDUCTION_COMP_TYPE)
               .finish());
  operations_.push_back(keep(Descriptor(CUDNN_BACKEND_OPERATION_REDUCTION_DESCRIPTOR)
                                 .link(CUDNN_ATTR_OPERATION_REDUCTION_DESC, kind)
                                 .link(CUDNN_ATTR_OPERATION_REDUCTION_XDESC, x.descriptor)
                                 .link(CUDNN_ATTR_OPERATION_REDUCTION_YDESC, result.descriptor)
                                 .finish()));
  return result;
}

std::optional<DnnPlan> DnnGraph::plan(const DnnSession& session, std::vector<Owned>& kernel_cache) {
  Handle graph =
      keep(Descriptor(CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR)
               .set_all(CUDNN_ATTR_OPERATIONGRAPH_OPS, CUDNN_TYPE_BACKEND_DESCRIPTOR, operations_)
               .set(CUDNN_ATTR_OPERATIONGRAPH_HANDLE, CUDNN_TYPE_HANDLE, session.handle())
               .set(CUDNN_ATTR_OPERATIONGRAPH_IS_DYNAMIC_SHAPE_ENABLED, CUDNN_TYPE_BOOLEAN, true)
               .finish());
  if (kernel_cache.empty()) {
    keep(Descriptor(CUDNN_BACKEND_KERNEL_CACHE_DESCRIPTOR)
             .link(CUDNN_ATTR_KERNEL_CACHE_OPERATION_GRAPH, graph)
             .finish());
    kernel_cache = plan_.parts;
  }
  Handle heuristic =
      keep(Descriptor(CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR)
               .link(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, graph)
               .set<int>(CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE, CUDNN_HEUR_MODE_A)
               .finish());
  for (const Descriptor& engine : engines_for(heuristic)) {
    Descriptor plan(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR);
    plan.link(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, engine.get())
        .set(CUDNN_ATTR_EXECUTION_PLAN_HANDLE, CUDNN_TYPE_HANDLE, session.handle())
        .link(CUDNN_ATTR_EXECUTION_PLAN_KERNEL_CACHE, kernel_cache.back().get());
    if (dnn().cudnnBackendFinalize.unchecked(plan.get()) != 0) continue;
    int64_t count = 0;
    dnn().cudnnBackendGetAttribute(plan.get(), CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE,
                                   CUDNN_TYPE_INT64, 1, &count, &plan_.workspace_bytes);
    keep(engine.owned());
    keep(plan.owned());
    return std::move(plan_);
  }
  return std::nullopt;
}

}  // namespace supple::cuda

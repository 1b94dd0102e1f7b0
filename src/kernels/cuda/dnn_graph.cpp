#include "kernels/cuda/dnn_graph.h"

#include <algorithm>

namespace supple::cuda {
namespace {

constexpr int64_t max_dnn_workspace_bytes = int64_t{1} << 30;

int dnn_type(DType dtype) {
  switch (dtype) {
    case DType::f16: return CUDNN_DATA_HALF;
    case DType::bf16: return CUDNN_DATA_BFLOAT16;
    case DType::i32: return CUDNN_DATA_INT32;
    case DType::boolean: return CUDNN_DATA_BOOLEAN;
    default: SUPPLE_ASSERT(dtype == DType::f32);
  }
  return CUDNN_DATA_FLOAT;
}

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
  Descriptor& in(int attribute, DType dtype = DType::f32) {
    return set(attribute, CUDNN_TYPE_DATA_TYPE, dnn_type(dtype));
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

/// Fills in as many of the values as there are, and says how many that is.
int64_t read_attribute(Handle from, int attribute, int type, int64_t room, void* values) {
  int64_t count = 0;
  dnn().cudnnBackendGetAttribute(from, attribute, type, room, &count, values);
  return count;
}

/// The engines that cuDNN suggests, best first.
std::vector<Descriptor> engines_for(Handle heuristic) {
  const auto read = [&](std::span<Handle> room) {
    return read_attribute(heuristic, CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_TYPE_BACKEND_DESCRIPTOR,
                          std::ssize(room), static_cast<void*>(room.data()));
  };
  std::vector<Descriptor> engines;
  std::vector<Handle> handles(read({}));
  for (Handle& handle : handles)
    handle = engines.emplace_back(CUDNN_BACKEND_ENGINECFG_DESCRIPTOR).get();
  const int64_t count = read(handles);
  while (std::ssize(engines) > count) engines.pop_back();
  return engines;
}

/// Every other note is of a way in which an engine departs from the plain sums.
bool is_faithful(const Descriptor& configuration, bool allows_tensor_cores) {
  const Descriptor engine(CUDNN_BACKEND_ENGINE_DESCRIPTOR);
  Handle handle = engine.get();
  read_attribute(configuration.get(), CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1,
                 static_cast<void*>(&handle));
  std::array<int, CUDNN_NUMERICAL_NOTE_STRICT_NAN_PROP + 1> notes{};
  const int64_t count = read_attribute(handle, CUDNN_ATTR_ENGINE_NUMERICAL_NOTE,
                                       CUDNN_TYPE_NUMERICAL_NOTE, std::ssize(notes), notes.data());
  return std::ranges::all_of(std::span(notes).first(count), [&](int note) {
    return note == CUDNN_NUMERICAL_NOTE_STRICT_NAN_PROP ||
           (note == CUDNN_NUMERICAL_NOTE_TENSOR_CORE && allows_tensor_cores);
  });
}

Descriptor pointwise_kind(int mode, DType computed) {
  return Descriptor(CUDNN_BACKEND_POINTWISE_DESCRIPTOR)
      .set(CUDNN_ATTR_POINTWISE_MODE, CUDNN_TYPE_POINTWISE_MODE, mode)
      .in(CUDNN_ATTR_POINTWISE_MATH_PREC, computed);
}

}  // namespace

void DnnPlan::run(Queue& queue, std::span<void* const> addresses,
                  std::span<const DnnLayout> layouts) const {
  std::vector<int64_t> ids = stored_ids;
  ids.insert(ids.end(), scalar_ids.begin(), scalar_ids.end());
  SUPPLE_ASSERT(addresses.size() == ids.size());
  std::vector<DnnSizes> shapes;
  std::vector<DnnSizes> strides;
  for (const DnnLayout& layout : layouts) {
    shapes.push_back(layout.shape);
    strides.push_back(layout.strides);
  }
  const auto pack_with = [&](void* workspace) {
    Descriptor pack(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR);
    pack.set_all(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR, addresses)
        .set_all(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, CUDNN_TYPE_INT64, ids)
        .set(CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR, workspace);
    if (layouts.empty()) return pack.finish();
    // cuDNN takes the addresses of these very C++ vectors, as its own front end gives them.
    return pack.set_all(CUDNN_ATTR_VARIANT_PACK_OVERRIDE_UNIQUE_IDS, CUDNN_TYPE_INT64, stored_ids)
        .set_all(CUDNN_ATTR_VARIANT_PACK_OVERRIDE_SHAPES, CUDNN_TYPE_VOID_PTR,
                 std::span(&shapes, 1))
        .set_all(CUDNN_ATTR_VARIANT_PACK_OVERRIDE_STRIDES, CUDNN_TYPE_VOID_PTR,
                 std::span(&strides, 1))
        .finish();
  };
  auto bytes = static_cast<size_t>(workspace_bytes);
  if (!layouts.empty()) {
    dnn().cudnnGetExecutionPlanWorkspaceSize(DnnSession(queue).handle(), parts.back().get(),
                                             pack_with(nullptr).get(), &bytes);
  }
  // The caller's allocator may take locks of its own, so no session is open.
  const Owned workspace = allocate(queue.gpu(), static_cast<int64_t>(bytes));
  dnn().cudnnBackendExecute(DnnSession(queue).handle(), parts.back().get(),
                            pack_with(workspace.get()).get());
  queue.note_launch();
}

Handle DnnGraph::keep(Owned descriptor) {
  return plan_.parts.emplace_back(std::move(descriptor)).get();
}

DnnGraph::Value DnnGraph::tensor(DType dtype, const DnnLayout& layout, Home home) {
  const int64_t id = std::ssize(plan_.parts) + 1;
  if (home != Home::nowhere)
    (home == Home::gpu ? plan_.stored_ids : plan_.scalar_ids).push_back(id);
  return {keep(Descriptor(CUDNN_BACKEND_TENSOR_DESCRIPTOR)
                   .in(CUDNN_ATTR_TENSOR_DATA_TYPE, dtype)
                   .set_all(CUDNN_ATTR_TENSOR_DIMENSIONS, CUDNN_TYPE_INT64, layout.shape)
                   .set_all(CUDNN_ATTR_TENSOR_STRIDES, CUDNN_TYPE_INT64, layout.strides)
                   .set(CUDNN_ATTR_TENSOR_UNIQUE_ID, CUDNN_TYPE_INT64, id)
                   .set(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, CUDNN_TYPE_INT64, dnn_alignment)
                   .set(CUDNN_ATTR_TENSOR_IS_VIRTUAL, CUDNN_TYPE_BOOLEAN, home == Home::nowhere)
                   .set(CUDNN_ATTR_TENSOR_IS_BY_VALUE, CUDNN_TYPE_BOOLEAN, home == Home::host)
                   .finish()),
          dtype};
}

DnnGraph::Value DnnGraph::stored(DType dtype, const DnnLayout& layout) {
  stores_f32_ = stores_f32_ || dtype == DType::f32;
  return tensor(dtype, layout, Home::gpu);
}

DnnGraph::Value DnnGraph::scalar(DType dtype) {
  return tensor(dtype, {{1, 1, 1, 1}, {1, 1, 1, 1}}, Home::host);
}

DnnGraph::Value DnnGraph::temporary(const DnnSizes& shape, DType dtype) {
  DnnSizes strides(shape.size(), 1);
  for (size_t axis = shape.size() - 1; axis > 0; --axis)
    strides[axis - 1] = strides[axis] * shape[axis];
  return tensor(dtype, {shape, strides}, Home::nowhere);
}

DnnGraph::Value DnnGraph::matmul(Value lhs, Value rhs, Value result) {
  Handle kind =
      keep(Descriptor(CUDNN_BACKEND_MATMUL_DESCRIPTOR).in(CUDNN_ATTR_MATMUL_COMP_TYPE).finish());
  operations_.push_back(keep(Descriptor(CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR)
                                 .link(CUDNN_ATTR_OPERATION_MATMUL_ADESC, lhs.descriptor)
                                 .link(CUDNN_ATTR_OPERATION_MATMUL_BDESC, rhs.descriptor)
                                 .link(CUDNN_ATTR_OPERATION_MATMUL_CDESC, result.descriptor)
                                 .link(CUDNN_ATTR_OPERATION_MATMUL_DESC, kind)
                                 .finish()));
  return result;
}

DnnGraph::Value DnnGraph::convolve(Value x, Value filters, const DnnWindow& window, Value result) {
  Handle kind =
      keep(Descriptor(CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR)
               .in(CUDNN_ATTR_CONVOLUTION_COMP_TYPE)
               .set<int>(CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_TYPE_CONVOLUTION_MODE,
                         CUDNN_CROSS_CORRELATION)
               .set<int64_t>(CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, CUDNN_TYPE_INT64,
                             std::ssize(window.pads))
               .set_all(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, CUDNN_TYPE_INT64, window.pads)
               .set_all(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, CUDNN_TYPE_INT64, window.pads)
               .set_all(CUDNN_ATTR_CONVOLUTION_DILATIONS, CUDNN_TYPE_INT64, window.dilations)
               .set_all(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, CUDNN_TYPE_INT64, window.strides)
               .finish());
  operations_.push_back(
      keep(Descriptor(CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR)
               .link(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC, kind)
               .link(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X, x.descriptor)
               .link(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W, filters.descriptor)
               .link(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y, result.descriptor)
               .set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA, CUDNN_TYPE_FLOAT, 1.0F)
               .set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_BETA, CUDNN_TYPE_FLOAT, 0.0F)
               .finish()));
  return result;
}

DnnGraph::Value DnnGraph::apply(Handle kind, std::initializer_list<Value> operands, Value result) {
  constexpr std::array<int, 3> places = {CUDNN_ATTR_OPERATION_POINTWISE_XDESC,
                                         CUDNN_ATTR_OPERATION_POINTWISE_BDESC,
                                         CUDNN_ATTR_OPERATION_POINTWISE_TDESC};
  Descriptor operation(CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR);
  operation.link(CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR, kind)
      .link(CUDNN_ATTR_OPERATION_POINTWISE_YDESC, result.descriptor);
  for (size_t i = 0; const Value operand : operands)
    operation.link(places.at(i++), operand.descriptor);
  operations_.push_back(keep(operation.finish()));
  return result;
}

DnnGraph::Value DnnGraph::pointwise(int mode, std::initializer_list<Value> operands, Value result) {
  const DType computed = is_half(result.dtype) ? DType::f32 : result.dtype;
  return apply(keep(pointwise_kind(mode, computed).finish()), operands, result);
}

DnnGraph::Value DnnGraph::positions(Value like, int64_t axis, Value result) {
  return apply(keep(pointwise_kind(CUDNN_POINTWISE_GEN_INDEX, DType::f32)
                        .set(CUDNN_ATTR_POINTWISE_AXIS, CUDNN_TYPE_INT64, axis)
                        .finish()),
               {like}, result);
}

DnnGraph::Value DnnGraph::reduce(int mode, Value x, Value result) {
  Handle kind =
      keep(Descriptor(CUDNN_BACKEND_REDUCTION_DESCRIPTOR)
               .set(CUDNN_ATTR_REDUCTION_OPERATOR, CUDNN_TYPE_REDUCTION_OPERATOR_TYPE, mode)
               .in(CUDNN_ATTR_REDUCTION_COMP_TYPE)
               .finish());
  operations_.push_back(keep(Descriptor(CUDNN_BACKEND_OPERATION_REDUCTION_DESCRIPTOR)
                                 .link(CUDNN_ATTR_OPERATION_REDUCTION_DESC, kind)
                                 .link(CUDNN_ATTR_OPERATION_REDUCTION_XDESC, x.descriptor)
                                 .link(CUDNN_ATTR_OPERATION_REDUCTION_YDESC, result.descriptor)
                                 .finish()));
  return result;
}

Handle DnnGraph::finish_graph(const DnnSession& session, std::optional<int> flag) {
  Descriptor graph(CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR);
  graph.set_all(CUDNN_ATTR_OPERATIONGRAPH_OPS, CUDNN_TYPE_BACKEND_DESCRIPTOR, operations_)
      .set(CUDNN_ATTR_OPERATIONGRAPH_HANDLE, CUDNN_TYPE_HANDLE, session.handle());
  if (flag) graph.set(*flag, CUDNN_TYPE_BOOLEAN, true);
  return keep(graph.finish());
}

DnnPlan DnnGraph::plan(const DnnSession& session) {
  return choose_engine(session, finish_graph(session, std::nullopt));
}

DnnPlan DnnGraph::plan_for_any_sizes(const DnnSession& session) {
  return choose_engine(session,
                       finish_graph(session, CUDNN_ATTR_OPERATIONGRAPH_IS_OVERRIDE_SHAPE_ENABLED));
}

DnnPlan DnnGraph::plan_with_cache(const DnnSession& session, std::vector<Owned>& kernel_cache) {
  Handle graph = finish_graph(session, CUDNN_ATTR_OPERATIONGRAPH_IS_DYNAMIC_SHAPE_ENABLED);
  if (kernel_cache.empty()) {
    keep(Descriptor(CUDNN_BACKEND_KERNEL_CACHE_DESCRIPTOR)
             .link(CUDNN_ATTR_KERNEL_CACHE_OPERATION_GRAPH, graph)
             .finish());
    kernel_cache = plan_.parts;
  }
  return choose_engine(session, graph, kernel_cache.back().get());
}

DnnPlan DnnGraph::choose_engine(const DnnSession& session, Handle graph, Handle kernel_cache) {
  for (const int mode : {CUDNN_HEUR_MODE_A, CUDNN_HEUR_MODE_FALLBACK}) {
    Handle heuristic = keep(Descriptor(CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR)
                                .link(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, graph)
                                .set(CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE, mode)
                                .finish());
    for (const Descriptor& engine : engines_for(heuristic)) {
      // Tensor cores would round f32 operands to TF32.
      if (!is_faithful(engine, !stores_f32_)) continue;
      Descriptor plan(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR);
      plan.link(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, engine.get())
          .set(CUDNN_ATTR_EXECUTION_PLAN_HANDLE, CUDNN_TYPE_HANDLE, session.handle());
      if (kernel_cache != nullptr) plan.link(CUDNN_ATTR_EXECUTION_PLAN_KERNEL_CACHE, kernel_cache);
      if (dnn().cudnnBackendFinalize.unchecked(plan.get()) != 0) continue;
      read_attribute(plan.get(), CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, CUDNN_TYPE_INT64, 1,
                     &plan_.workspace_bytes);
      if (plan_.workspace_bytes > max_dnn_workspace_bytes) continue;
      keep(engine.owned());
      keep(plan.owned());
      return std::move(plan_);
    }
  }
  fail("cuDNN has no engine for it");
}

}  // namespace supple::cuda

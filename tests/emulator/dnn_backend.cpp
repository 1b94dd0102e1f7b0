// Stands in for cuDNN's backend: it interprets a graph of matmuls, pointwise ops and reductions.
#include <cmath>
#include <memory>
#include <optional>

#include "descriptor.h"

namespace supple::emulator {
namespace {

using Index = std::array<int64_t, 4>;

constexpr int64_t workspace_bytes = 512;

struct Array {
  /// An axis of size 1 broadcasts.
  [[nodiscard]] int64_t offset(const Index& index) const {
    int64_t total = 0;
    for (size_t axis = 0; axis < index.size(); ++axis) {
      require(shape[axis] == 1 || index[axis] < shape[axis], "the sizes in a graph agree");
      total += shape[axis] == 1 ? 0 : index[axis] * strides[axis];
    }
    return total;
  }
  double operator[](const Index& index) const { return read(dtype, data, offset(index)); }

  DType dtype = DType::f32;
  Index shape{};
  Index strides{};
  void* data = nullptr;
  std::shared_ptr<double[]> memory;  ///< Unless it is the caller's.
};

struct Operation {
  int kind = 0;
  int mode = 0;
  Array x;
  std::optional<Array> y;
  Array result;
};

const Descriptor& linked(const Descriptor& from, int attribute) {
  const Descriptor& found = at(from.one<Handle>(attribute));
  require(found.is_final, "only finalized descriptors are used");
  return found;
}

class GraphReader {
 public:
  explicit GraphReader(const Descriptor& pack) {
    const auto ids = pack.all<int64_t>(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS);
    const auto pointers = pack.all<void*>(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS);
    for (size_t i = 0; i < ids.size(); ++i) pointers_[ids[i]] = pointers.at(i);
  }

  Operation operation(const Descriptor& op) {
    if (op.kind == CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR) {
      return {op.kind, 0, array(op, CUDNN_ATTR_OPERATION_MATMUL_ADESC),
              array(op, CUDNN_ATTR_OPERATION_MATMUL_BDESC),
              array(op, CUDNN_ATTR_OPERATION_MATMUL_CDESC)};
    }
    if (op.kind == CUDNN_BACKEND_OPERATION_REDUCTION_DESCRIPTOR) {
      return {
          op.kind,
          linked(op, CUDNN_ATTR_OPERATION_REDUCTION_DESC).one<int>(CUDNN_ATTR_REDUCTION_OPERATOR),
          array(op, CUDNN_ATTR_OPERATION_REDUCTION_XDESC),
          {},
          array(op, CUDNN_ATTR_OPERATION_REDUCTION_YDESC)};
    }
    const int mode = linked(op, CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR)
                         .one<int>(CUDNN_ATTR_POINTWISE_MODE);
    return {op.kind, mode, array(op, CUDNN_ATTR_OPERATION_POINTWISE_XDESC),
            mode == CUDNN_POINTWISE_EXP
                ? std::nullopt
                : std::optional(array(op, CUDNN_ATTR_OPERATION_POINTWISE_BDESC)),
            array(op, CUDNN_ATTR_OPERATION_POINTWISE_YDESC)};
  }

 private:
  Array array(const Descriptor& op, int attribute) {
    const Descriptor& tensor = linked(op, attribute);
    const auto id = tensor.one<int64_t>(CUDNN_ATTR_TENSOR_UNIQUE_ID);
    if (arrays_.contains(id)) return arrays_[id];
    Array made{dnn_dtype(tensor.one<int>(CUDNN_ATTR_TENSOR_DATA_TYPE)),
               tensor.one<Index>(CUDNN_ATTR_TENSOR_DIMENSIONS),
               tensor.one<Index>(CUDNN_ATTR_TENSOR_STRIDES)};
    const bool is_virtual = tensor.one<char>(CUDNN_ATTR_TENSOR_IS_VIRTUAL) != 0;
    if (is_virtual || tensor.one<char>(CUDNN_ATTR_TENSOR_IS_BY_VALUE) != 0) {
      made.memory = std::make_shared<double[]>(made.shape[0] * made.strides[0]);
      made.data = made.memory.get();
      if (!is_virtual) write(made.dtype, made.data, 0, read(made.dtype, pointers_.at(id), 0));
      return arrays_[id] = made;
    }
    made.data = pointers_.at(id);
    require(is_on_gpu(made.data) &&
                is_aligned(made.data, tensor.one<int64_t>(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT)),
            "a tensor is on the GPU, and aligned");
    for (const int64_t stride : made.strides)
      require(stride == 1 || (stride > 0 && stride % 8 == 0), "attention's rows are aligned");
    return arrays_[id] = made;
  }

  std::map<int64_t, void*> pointers_;
  std::map<int64_t, Array> arrays_;
};

double compute(const Operation& op, Index index) {
  if (op.kind == CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR) {
    const double x = op.x[index];
    if (!op.y) return std::exp(x);
    const double y = (*op.y)[index];
    switch (op.mode) {
      case CUDNN_POINTWISE_ADD: return x + y;
      case CUDNN_POINTWISE_SUB: return x - y;
      case CUDNN_POINTWISE_MUL: return x * y;
      default: return x / y;
    }
  }
  double total = op.mode == CUDNN_REDUCE_TENSOR_MAX ? -HUGE_VAL : 0;
  const int64_t column = index[3];
  for (index[3] = 0; index[3] < op.x.shape[3]; ++index[3]) {
    const double term = op.x[index] * (op.y ? (*op.y)[{index[0], index[1], index[3], column}] : 1);
    total = op.mode == CUDNN_REDUCE_TENSOR_MAX ? std::fmax(total, term) : total + term;
  }
  return total;
}

void run(const Operation& op) {
  const auto [batch, heads, rows, columns] = op.result.shape;
  for (int64_t i = 0; i < batch * heads * rows * columns; ++i) {
    const Index index = {i / columns / rows / heads, i / columns / rows % heads, i / columns % rows,
                         i % columns};
    write(op.result.dtype, op.result.data, op.result.offset(index), compute(op, index));
  }
}

}  // namespace

int cudnnBackendCreateDescriptor(int kind, Handle* handle) {
  return create(handle, Descriptor{kind});
}
int cudnnBackendDestroyDescriptor(Handle handle) { return destroy<Descriptor>(handle); }

int cudnnBackendSetAttribute(Handle handle, int attribute, int type, int64_t count,
                             const void* values) {
  require(!at(handle).is_final, "a finalized descriptor is not changed");
  const bool is_wide = type == CUDNN_TYPE_INT64 || type == CUDNN_TYPE_HANDLE ||
                       type == CUDNN_TYPE_VOID_PTR || type == CUDNN_TYPE_BACKEND_DESCRIPTOR;
  const int64_t narrow = type == CUDNN_TYPE_BOOLEAN ? 1 : 4;
  return at(handle).set(attribute, values, count * (is_wide ? 8 : narrow));
}

int cudnnBackendFinalize(Handle handle) {
  at(handle).is_final = true;
  return 0;
}

int cudnnBackendGetAttribute(Handle handle, int attribute, int /*type*/, int64_t wanted,
                             int64_t* count, void* values) {
  require(at(handle).is_final && wanted > 0, "only finalized descriptors are read");
  *count = 1;
  if (attribute == CUDNN_ATTR_ENGINEHEUR_RESULTS) {
    at(*static_cast<Handle*>(values)) = at(handle);
  } else {
    *static_cast<int64_t*>(values) = workspace_bytes;
  }
  return 0;
}

int cudnnBackendExecute(Handle handle, Handle plan, Handle pack) {
  const auto lock = lock_gpu();
  require(is_on_gpu(at(pack).one<void*>(CUDNN_ATTR_VARIANT_PACK_WORKSPACE)),
          "a graph has its workspace");
  const Descriptor& graph = linked(linked(at(plan), CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG),
                                   CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH);
  GraphReader reader(at(pack));
  for (Handle op : graph.all<Handle>(CUDNN_ATTR_OPERATIONGRAPH_OPS))
    enqueue(at<DnnHandle>(handle).stream,
            [operation = reader.operation(at(op))] { run(operation); });
  ++counts().attentions;
  return 0;
}

}  // namespace supple::emulator

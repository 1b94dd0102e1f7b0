// Interprets cuDNN's graphs: matmuls, pointwise ops, reductions and convolutions.
#include <cmath>

#include "dnn.h"

namespace supple::emulator {
namespace {

struct Operation {
  int kind = 0;
  int mode = 0;
  int64_t axis = 0;
  std::vector<Array> operands;
  Array result;
};

/// An axis of size 1 broadcasts, and neighbouring `heads` share one where there are fewer.
int64_t place_in(const Array& array, Sizes index, int64_t heads) {
  require(heads % array.shape[1] == 0, "the heads in a graph agree");
  index[1] /= heads / array.shape[1];
  int64_t total = 0;
  for (size_t axis = 0; axis < index.size(); ++axis) {
    require(array.shape[axis] == 1 || index[axis] < array.shape[axis],
            "the sizes in a graph agree");
    total += array.shape[axis] == 1 ? 0 : index[axis] * array.strides[axis];
  }
  return total;
}

double compute(const Operation& op, Sizes index) {
  const auto operand = [&](size_t i, const Sizes& at) {
    const Array& array = op.operands.at(i);
    return read(array.dtype, array.data, place_in(array, at, op.result.shape[1]));
  };
  if (op.kind == CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR) {
    const double x = operand(0, index);
    switch (op.mode) {
      case CUDNN_POINTWISE_EXP: return std::exp(x);
      case CUDNN_POINTWISE_LOG: return std::log(x);
      case CUDNN_POINTWISE_GEN_INDEX: return static_cast<double>(index[op.axis]);
      case CUDNN_POINTWISE_ADD: return x + operand(1, index);
      case CUDNN_POINTWISE_SUB: return x - operand(1, index);
      case CUDNN_POINTWISE_MUL: return x * operand(1, index);
      case CUDNN_POINTWISE_DIV: return x / operand(1, index);
      case CUDNN_POINTWISE_CMP_GE: return x >= operand(1, index) ? 1 : 0;
      default: return operand(2, index) != 0 ? x : operand(1, index);
    }
  }
  const bool is_max = op.mode == CUDNN_REDUCE_TENSOR_MAX;
  double total = is_max ? -HUGE_VAL : 0;
  Sizes in_rhs = index;
  for (index[3] = 0; index[3] < op.operands[0].shape[3]; ++index[3]) {
    in_rhs[2] = index[3];
    const double term = operand(0, index) * (op.operands.size() > 1 ? operand(1, in_rhs) : 1);
    total = is_max ? std::fmax(total, term) : total + term;
  }
  return total;
}

void run(const Operation& op) {
  const Array& y = op.result;
  Sizes index(y.shape.size());
  do {
    write(y.dtype, y.data, place_in(y, index, y.shape[1]), compute(op, index));
  } while (advance(index, y.shape));
}

class GraphReader {
 public:
  GraphReader(const DnnDescriptor& graph, const DnnDescriptor& pack) {
    const auto ids = pack.all<int64_t>(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS);
    const auto pointers = pack.all<void*>(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS);
    for (size_t i = 0; i < ids.size(); ++i) pointers_[ids[i]] = pointers.at(i);
    if (!pack.attributes.contains(CUDNN_ATTR_VARIANT_PACK_OVERRIDE_UNIQUE_IDS)) return;
    require(graph.attributes.contains(CUDNN_ATTR_OPERATIONGRAPH_IS_OVERRIDE_SHAPE_ENABLED),
            "only a graph that allows it is given other sizes");
    const auto sizes = [&](int attribute, size_t i) {
      return pack.one<const std::vector<Sizes>*>(attribute)->at(i);
    };
    for (size_t i = 0;
         const int64_t id : pack.all<int64_t>(CUDNN_ATTR_VARIANT_PACK_OVERRIDE_UNIQUE_IDS)) {
      overrides_[id] = {sizes(CUDNN_ATTR_VARIANT_PACK_OVERRIDE_SHAPES, i),
                        sizes(CUDNN_ATTR_VARIANT_PACK_OVERRIDE_STRIDES, i)};
      ++i;
    }
  }

  Operation operation(const DnnDescriptor& op) {
    Operation made{op.kind};
    const auto take = [&](std::initializer_list<int> attributes) {
      for (const int attribute : attributes) {
        if (op.attributes.contains(attribute)) made.operands.push_back(array(op, attribute));
      }
      return made.operands.at(0).shape;
    };
    if (op.kind == CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR) {
      Sizes shape = take({CUDNN_ATTR_OPERATION_MATMUL_ADESC, CUDNN_ATTR_OPERATION_MATMUL_BDESC});
      shape[3] = made.operands.at(1).shape[3];
      for (const Array& operand : made.operands) {
        for (const int64_t stride : operand.memory ? Sizes() : operand.strides)
          require(stride == 1 || (stride > 0 && stride % 8 == 0), "attention's rows are aligned");
      }
      made.result = array(op, CUDNN_ATTR_OPERATION_MATMUL_CDESC, shape);
    } else if (op.kind == CUDNN_BACKEND_OPERATION_REDUCTION_DESCRIPTOR) {
      made.mode =
          op.linked(CUDNN_ATTR_OPERATION_REDUCTION_DESC).one<int>(CUDNN_ATTR_REDUCTION_OPERATOR);
      Sizes shape = take({CUDNN_ATTR_OPERATION_REDUCTION_XDESC});
      shape[3] = 1;
      made.result = array(op, CUDNN_ATTR_OPERATION_REDUCTION_YDESC, shape);
    } else {
      const Descriptor& kind = op.linked(CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR);
      made.mode = kind.one<int>(CUDNN_ATTR_POINTWISE_MODE);
      if (made.mode == CUDNN_POINTWISE_GEN_INDEX)
        made.axis = kind.one<int64_t>(CUDNN_ATTR_POINTWISE_AXIS);
      const Sizes shape =
          take({CUDNN_ATTR_OPERATION_POINTWISE_XDESC, CUDNN_ATTR_OPERATION_POINTWISE_BDESC,
                CUDNN_ATTR_OPERATION_POINTWISE_TDESC});
      made.result = array(op, CUDNN_ATTR_OPERATION_POINTWISE_YDESC, shape);
    }
    return made;
  }

  /// `inferred` is the shape that an op's operands give its result.
  Array array(const DnnDescriptor& op, int attribute, const Sizes& inferred = {}) {
    const Descriptor& tensor = op.linked(attribute);
    const auto id = tensor.one<int64_t>(CUDNN_ATTR_TENSOR_UNIQUE_ID);
    if (arrays_.contains(id)) return arrays_[id];
    const int type = tensor.one<int>(CUDNN_ATTR_TENSOR_DATA_TYPE);
    Array made{holder_of(type), tensor.all<int64_t>(CUDNN_ATTR_TENSOR_DIMENSIONS),
               tensor.all<int64_t>(CUDNN_ATTR_TENSOR_STRIDES)};
    const bool is_virtual = tensor.one<char>(CUDNN_ATTR_TENSOR_IS_VIRTUAL) != 0;
    if (overrides_.contains(id)) {
      std::tie(made.shape, made.strides) = overrides_[id];
    } else if (is_virtual && !overrides_.empty()) {
      made.shape = inferred;
      for (size_t axis = 3; axis > 0; --axis)
        made.strides[axis - 1] = made.strides[axis] * made.shape[axis];
    }
    require(inferred.empty() || made.shape == inferred, "a result has the sizes of its op");
    if (is_virtual || tensor.one<char>(CUDNN_ATTR_TENSOR_IS_BY_VALUE) != 0) {
      made.memory = std::make_shared<double[]>(made.shape[0] * made.strides[0]);
      made.data = made.memory.get();
      if (is_virtual) return arrays_[id] = made;
      const void* given = pointers_.at(id);
      write(
          made.dtype, made.data, 0,
          type == CUDNN_DATA_INT32 ? *static_cast<const int*>(given) : read(made.dtype, given, 0));
      return arrays_[id] = made;
    }
    made.data = pointers_.at(id);
    require(is_on_gpu(made.data) &&
                is_aligned(made.data, tensor.one<int64_t>(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT)),
            "a tensor is on the GPU, and aligned");
    return arrays_[id] = made;
  }

 private:
  /// Integers and booleans are never in the GPU's memory, so any exact form will do for them.
  static DType holder_of(int type) {
    switch (type) {
      case CUDNN_DATA_HALF: return DType::f16;
      case CUDNN_DATA_BFLOAT16: return DType::bf16;
      case CUDNN_DATA_FLOAT: return DType::f32;
      default: return DType::f64;
    }
  }

  std::map<int64_t, void*> pointers_;
  std::map<int64_t, std::pair<Sizes, Sizes>> overrides_;
  std::map<int64_t, Array> arrays_;
};

}  // namespace

void enqueue_graph(Handle stream, const DnnDescriptor& graph, const DnnDescriptor& pack) {
  GraphReader reader(graph, pack);
  for (Handle handle : graph.all<Handle>(CUDNN_ATTR_OPERATIONGRAPH_OPS)) {
    const DnnDescriptor& op = at<DnnDescriptor>(handle);
    if (op.kind != CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR) {
      enqueue(stream, [operation = reader.operation(op)] { run(operation); });
      continue;
    }
    require(op.one<float>(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA) == 1 &&
                op.one<float>(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_BETA) == 0,
            "a convolution's scales are 1 and 0");
    enqueue_convolution(stream, reader.array(op, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X),
                        reader.array(op, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W),
                        op.linked(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC),
                        reader.array(op, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y));
  }
}

}  // namespace supple::emulator

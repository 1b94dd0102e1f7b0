#include "ir/reference.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>

#include "base/index_error.h"
#include "base/panels.h"
#include "ir/arithmetic.h"
#include "ir/promotion.h"

namespace supple::reference {
namespace {

int64_t count_of(const Dims& shape, size_t begin, size_t end) {
  int64_t count = 1;
  for (size_t axis = begin; axis < end; ++axis) count *= shape[axis];
  return count;
}

Tensor permute(const Tensor& x, const Axes& axes) {
  Dims shape;
  Dims strides;
  for (const int64_t axis : axes) {
    shape.push_back(x.shape()[axis]);
    strides.push_back(x.strides()[axis]);
  }
  return x.view(shape, strides);
}

/// A binary op on u8, which works each pair of bytes out once.
Tensor on_bytes(const ReferenceCall& call) {
  Tensor result = call.new_result();
  const auto spread = [&](const Tensor& operand) {
    const Tensor bytes = operand.dtype() == DType::u8 ? operand : converted(operand, DType::u8);
    return broadcast(bytes, result.shape()).dense();
  };
  const Tensor lhs = spread(call.operands[0]);
  const Tensor rhs = spread(call.operands[1]);
  std::vector<std::array<std::optional<uint8_t>, 256>> known(256);
  std::transform(lhs.data<uint8_t>(), lhs.data<uint8_t>() + lhs.element_count(),
                 rhs.data<uint8_t>(), result.data<uint8_t>(), [&](uint8_t a, uint8_t b) {
                   std::optional<uint8_t>& byte = known[b][a];
                   if (!byte)
                     byte =
                         std::get<int64_t>(apply_elementwise(call.node.op, int64_t{a}, int64_t{b}));
                   return *byte;
                 });
  return result;
}

Tensor elementwise(const ReferenceCall& call) {
  // Weights come this way, so it has to be quick.
  if (call.node.op == Op::cast) return converted(call.operands[0], call.node.types[0].dtype);
  const Dims shape = call.dims(call.node.types[0].shape);
  std::vector<Tensor> operands;
  std::vector<DType> dtypes;
  for (const Tensor& operand : call.operands) {
    dtypes.push_back(operand_dtype(call.node, operands.size()));
    operands.push_back(broadcast(operand, shape));
  }
  // So do 4-bit weights, as their halves of bytes are put in order.
  if (dtypes == std::vector{DType::u8, DType::u8} && call.node.types[0].dtype == DType::u8 &&
      operands[0].element_count() > 1024)
    return on_bytes(call);
  return tabulate(call, [&](int64_t position) {
    const auto read = [&](size_t i) {
      return convert(element_at(operands[i], position), dtypes[i]);
    };
    if (has_trait(call.node.op, trait::converts)) return read(0);
    if (call.node.op == Op::where) return read(as_real(read(0)) != 0 ? 1 : 2);
    return apply_elementwise(call.node.op, read(0), read(operands.size() - 1));
  });
}

/// Writes `piece` into the dense `whole`, from `start` along `axis`.
void place(const Tensor& piece, const Tensor& whole, size_t axis, int64_t start) {
  const int64_t inner = count_of(whole.shape(), axis + 1, whole.rank());
  const int64_t run = piece.shape()[axis] * inner;
  const int64_t width = size_of(whole.dtype());
  const Tensor source = piece.dense();
  for (int64_t from = 0; from < source.element_count(); from += run) {
    const int64_t to = (from / run * whole.shape()[axis] + start) * inner;
    if (source.dtype() == whole.dtype()) {  // Merged weights come this way, so it has to be quick.
      std::memcpy(whole.data() + to * width, source.data() + from * width, run * width);
    } else {
      for (int64_t i = 0; i < run; ++i) set_element(whole, to + i, element_at(source, from + i));
    }
  }
}

Tensor cat(const ReferenceCall& call) {
  Tensor result = call.new_result();
  const int64_t axis = call.node.attributes.axis;
  int64_t start = 0;
  for (const Tensor& piece : call.operands) {
    place(piece, result, axis, start);
    start += piece.shape()[axis];
  }
  return result;
}

Tensor pad(const ReferenceCall& call) {
  Tensor result = tabulate(call, [&](int64_t) { return element_at(call.operands[1], 0); });
  const Attributes& at = call.node.attributes;
  place(call.operands[0], result, at.axis, call.evaluate(at.start));
  return result;
}

/// Where in the first operand each element of a gather's result lies, or of a scatter's updates.
class Picks {
 public:
  Picks(const ReferenceCall& call, size_t first_index)
      : x_(call.operands[0].shape()), at_(call.node.attributes) {
    const auto indices = call.operands.subspan(first_index);
    std::vector<int64_t> common;
    for (const Tensor& index : indices) {
      if (index.rank() > common.size())
        common.insert(common.begin(), index.rank() - common.size(), 1);
      auto size = common.end() - std::ssize(index.shape());
      for (const int64_t own : index.shape()) {
        *size = *size == 1 ? own : *size;
        ++size;
      }
    }
    for (const Tensor& index : indices) spread_.push_back(broadcast(index, Dims(common)));
    inner_ = count_of(x_, at_.axis + indices.size(), x_.size());
    common.insert(common.begin(), x_.begin(), x_.begin() + at_.axis);
    common.insert(common.end(), x_.begin() + at_.axis + indices.size(), x_.end());
    shape_ = Dims(common);
  }

  [[nodiscard]] const Dims& shape() const { return shape_; }

  int64_t operator[](int64_t position) const {
    const int64_t count = spread_[0].element_count();
    int64_t source = position / inner_ / count;
    for (size_t i = 0; i < spread_.size(); ++i) {
      const int64_t size = x_[at_.axis + i];
      const auto given = std::get<int64_t>(element_at(spread_[i], position / inner_ % count));
      const int64_t index = given < 0 && at_.wrap ? given + size : given;
      if (index < 0 || index >= size) throw bad_index(given, size);
      source = source * size + index;
    }
    return source * inner_ + position % inner_;
  }

 private:
  const Dims& x_;
  const Attributes& at_;
  std::vector<Tensor> spread_;
  Dims shape_;
  int64_t inner_ = 0;
};

Tensor gather(const ReferenceCall& call) {
  const Picks picks(call, 1);
  return tabulate(call, [&](int64_t i) { return element_at(call.operands[0], picks[i]); });
}

Tensor restride(const ReferenceCall& call) {
  const Tensor& x = call.operands[0];
  const Attributes& at = call.node.attributes;
  const int64_t unit = x.strides()[at.axis];
  Dims strides(std::span(x.strides().begin(), at.axis));
  for (const int64_t stride : call.dims(at.strides)) strides.push_back(stride * unit);
  for (size_t axis = at.axis + 1; axis < x.rank(); ++axis) strides.push_back(x.strides()[axis]);
  const Dims shape = call.dims(call.node.types[0].shape);
  const bool is_empty = count_of(shape, 0, shape.size()) == 0;
  return x.view(shape, strides, is_empty ? 0 : call.evaluate(at.start) * unit);
}

Tensor reduce(const ReferenceCall& call) {
  const Tensor& x = call.operands[0];
  const Axes& reduced = call.node.attributes.axes;
  Axes order = first_axes(std::ssize(x.shape()));
  std::ranges::stable_partition(order,
                                [&](int64_t a) { return !std::ranges::binary_search(reduced, a); });
  const Tensor rows = permute(x, order);
  const int64_t length = count_of(rows.shape(), x.rank() - reduced.size(), x.rank());
  const Op combiner = combiner_of(call.node.op);
  return tabulate(call, [&](int64_t row) {
    Number total = identity_of(combiner, call.node.types[0].dtype);
    for (int64_t i = 0; i < length; ++i) {
      total = apply_elementwise(combiner, total, element_at(rows, row * length + i));
    }
    return total;
  });
}

}  // namespace

Tensor scatter(const ReferenceCall& call) {
  const Picks picks(call, 2);
  const Tensor updates = broadcast(call.operands[1], picks.shape());
  const Op combiner = combiner_of(call.node.op);
  std::vector<Number> totals;
  for (int64_t i = 0; i < call.operands[0].element_count(); ++i)
    totals.push_back(element_at(call.operands[0], i));
  for (int64_t i = 0; i < updates.element_count(); ++i) {
    Number& total = totals[picks[i]];
    const Number update = element_at(updates, i);
    total = combiner == Op::copy ? update : apply_elementwise(combiner, total, update);
  }
  return tabulate(call, [&](int64_t i) { return totals[i]; });
}

Tensor sort(const ReferenceCall& call) {
  const Tensor& x = call.operands[0];
  const Attributes& at = call.node.attributes;
  const int64_t length = x.shape()[at.axis];
  const int64_t inner = count_of(x.shape(), at.axis + 1, x.rank());
  const int64_t kept = call.evaluate(at.size);
  Tensor result = call.new_result();
  for (int64_t row = 0; row * kept < result.element_count(); ++row) {
    const auto key = [&](int64_t i) {
      const Number number = element_at(x, (row / inner * length + i) * inner + row % inner);
      const bool is_nan = std::isnan(as_real(number));
      return std::pair(is_nan, is_nan ? Number() : number);
    };
    Axes order = first_axes(length);
    std::ranges::stable_sort(order, [&](int64_t a, int64_t b) {
      return at.descending ? key(b) < key(a) : key(a) < key(b);
    });
    for (int64_t i = 0; i < kept; ++i)
      set_element(result, (row / inner * kept + i) * inner + row % inner, order[i]);
  }
  return result;
}

Tensor scan(const ReferenceCall& call) {
  const Tensor& x = call.operands[0];
  const size_t axis = call.node.attributes.axis;
  const int64_t inner = count_of(x.shape(), axis + 1, x.rank());
  std::vector<Number> totals(x.element_count() == 0 ? 0 : inner);
  return tabulate(call, [&](int64_t position) {
    Number& total = totals[position % inner];
    const Number next = element_at(x, position);
    const bool starts = position / inner % x.shape()[axis] == 0;
    return total = starts ? next : apply_elementwise(combiner_of(call.node.op), total, next);
  });
}

Dims ReferenceCall::dims(const Shape& shape) const {
  Dims result;
  for (const Expr size : shape) result.push_back(evaluate(size));
  return result;
}

Tensor ReferenceCall::new_result() const {
  return Tensor::empty(node.types[0].dtype, dims(node.types[0].shape));
}

Tensor slice(const Tensor& x, int64_t axis, int64_t start, int64_t size, int64_t step) {
  Dims shape = x.shape();
  Dims strides = x.strides();
  shape[axis] = size;
  if (size > 1) strides[axis] *= step;
  return x.view(shape, strides, size == 0 ? 0 : start * x.strides()[axis]);
}

Tensor broadcast(const Tensor& x, const Dims& shape) {
  const size_t skipped = shape.size() - x.rank();
  Dims strides;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    const bool repeats = axis < skipped || x.shape()[axis - skipped] == 1;
    strides.push_back(repeats ? 0 : x.strides()[axis - skipped]);
  }
  return x.view(shape, strides);
}

Tensor reshape(const Tensor& x, const Dims& shape) {
  // A weight in a file may be misaligned, which is no reason to copy it.
  const bool is_in_order =
      Tensor::borrow(x.dtype(), {}, nullptr).view(x.shape(), x.strides()).is_dense();
  const Tensor source = is_in_order ? x : x.clone();
  return Tensor::borrow(x.dtype(), shape, source.data(), source.owner());
}

Tensor reinterpretation(const ReferenceCall& call) {
  Tensor result = call.new_result();
  call.operands[0].copy_to(result.data());
  return result;
}

Tensor compute(const ReferenceCall& call) {
  const Op op = call.node.op;
  const Attributes& at = call.node.attributes;
  if (has_trait(op, trait::elementwise)) return elementwise(call);
  if (has_trait(op, trait::reduction)) return reduce(call);
  if (at.value) return *at.value;
  // NOLINTBEGIN(bugprone-branch-clone): several ops share a meaning.
  switch (op) {
    case Op::size: return tensor_of(call.evaluate(at.size), DType::i64);
    case Op::sizes: return tabulate(call, [&](int64_t i) { return call.evaluate(at.shape[i]); });
    case Op::iota: return tabulate(call, std::identity());
    case Op::reshape: return reshape(call.operands[0], call.dims(at.shape));
    case Op::permute: return permute(call.operands[0], at.axes);
    case Op::slice:
      return slice(call.operands[0], at.axis, call.evaluate(at.start), call.evaluate(at.size),
                   at.step);
    case Op::broadcast: return broadcast(call.operands[0], call.dims(at.shape));
    case Op::from_panels: return unpack_panels(call.operands[0], call.evaluate(at.size));
    case Op::pad: return pad(call);
    case Op::cat: return cat(call);
    case Op::gather: return gather(call);
    case Op::restride: return restride(call);
#define SUPPLE_LIBRARY(name, rule, operands, attributes, traits, descriptor) \
  case Op::name: return descriptor(call);
#include "ir/ops.def"
    default: fail("the interpreter runs primitives only; expand composites first");
  }
  // NOLINTEND(bugprone-branch-clone)
}

}  // namespace supple::reference

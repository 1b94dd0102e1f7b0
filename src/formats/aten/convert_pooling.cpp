// ATen's pooling, with fixed windows or adaptive ones, and its backwards.
#include <algorithm>

#include "formats/aten/call.h"
#include "ir/arithmetic.h"
#include "ops/windows.h"

namespace supple::aten {
namespace {

using namespace ops;

std::span<const Expr> pooled_sizes(Value x, int64_t rank) {
  if (x.rank() < rank) fail("{} has too few axes to pool over {}", x.type(), rank);
  return std::span(x.shape()).last(rank);
}

/// The windows over the last axes of tensors of one shape.
class Pool {
 public:
  Pool(AtenCall& call, Value x, int64_t rank, bool is_adaptive) : graph_(x.graph()), rank_(rank) {
    space_ = joined({pooled_sizes(x, rank)});
    if (is_adaptive) {
      adapt(call);
    } else {
      slide(call);
    }
  }

  [[nodiscard]] const Shape& space() const { return space_; }

  /// As `ops::windows` gives them.
  [[nodiscard]] Value windows_of(Value x, Value fill) const {
    if (sliding_) return windows(x, *sliding_, fill);
    const int64_t first = x.rank() - rank_;
    Axes order = first_axes(first);
    for (int64_t i = 0; i < rank_; ++i) {
      // Windows differ in length, so the shorter ones end in places beyond the axis.
      const Value in = size(graph_, space_[i]);
      const Value out = size(graph_, outputs_[i]);
      const Value window = unsqueeze(iota(graph_, outputs_[i]), 1);
      const Value end = div_trunc((window + 1) * in + out - 1, out);
      const Expr longest = sym::ceil_div(space_[i], sym::max(outputs_[i], 1)) + 1;
      const Value place = div_trunc(window * in, out) + iota(graph_, longest);
      const int64_t axis = first + 2 * i;
      x = take(pad(x, axis, 0, 1, fill), axis, where(lt(place, end), place, in));
      order.push_back(axis);
    }
    for (int64_t i = 0; i < rank_; ++i) order.push_back(first + 2 * i + 1);
    return permute(x, std::move(order));
  }

  [[nodiscard]] Value fold(Op op, Value windows) const {
    Axes axes = first_axes(windows.rank());
    axes.erase(axes.begin(), axes.end() - rank_);
    return apply(op, {windows}, {.axes = std::move(axes)});
  }

  /// A value for each window, shaped to broadcast against the windows.
  [[nodiscard]] Value against_windows(Value x) const {
    return reshape(x, joined({x.shape(), Shape(rank_, 1)}));
  }

  /// Each place in each window as a position in the space, or as the size of that in the padding.
  [[nodiscard]] Value places() const {
    return windows_of(numbered(graph_, space_), size(graph_, element_count(space_)));
  }

  /// What each window's sum is divided by.
  Value divisor(AtenCall& call, Value like) const {
    const bool counts_padding = call.flag("count_include_pad", true);
    if (call.has("divisor_override")) return cast(call.value("divisor_override"), like.dtype());
    if (sliding_ && sliding_->after == sliding_->before &&
        (counts_padding || sliding_->before == Shape(rank_, 0))) {
      return cast(size(graph_, element_count(sliding_->size)), like.dtype());
    }
    const Value zero = full(like, {}, 0);
    if (!sliding_ || !counts_padding)
      return fold(Op::reduce_sum, windows_of(full(like, space_, 1), zero));
    // What `ceil_mode` adds beyond the padding never counts.
    Sliding beyond = *sliding_;
    Shape padded = space_;
    for (int64_t i = 0; i < rank_; ++i) {
      padded[i] = padded[i] + 2 * beyond.before[i];
      beyond.after[i] = beyond.after[i] - std::exchange(beyond.before[i], 0);
    }
    return fold(Op::reduce_sum, windows(full(like, padded, 1), beyond, zero));
  }

 private:
  void slide(AtenCall& call) {
    Sliding sliding{.size = per_axis(call.sizes("kernel_size"), rank_),
                    .strides = call.sizes("stride"),
                    .dilations = per_axis(call.sizes("dilation"), rank_, 1),
                    .before = per_axis(call.sizes("padding"), rank_, 0)};
    sliding.strides = sliding.strides.empty() ? sliding.size : per_axis(sliding.strides, rank_);
    sliding.after = sliding.before;
    sliding_ = call.flag("ceil_mode") ? rounded_up(sliding, space_) : sliding;
  }

  void adapt(AtenCall& call) {
    outputs_ = call.has("output_size") ? per_axis(call.sizes("output_size"), rank_)
                                       : joined({pooled_sizes(call.input(), rank_)});
    Shape sizes;
    for (int64_t i = 0; i < rank_; ++i) {
      const auto size =
          outputs_[i] == 0 ? std::nullopt : sym::exact_quotient(space_[i], outputs_[i]);
      if (!size) return;
      sizes.push_back(*size);
    }
    sliding_ = {sizes, sizes, Shape(rank_, 1), Shape(rank_, 0), Shape(rank_, 0)};
  }

  Graph& graph_;
  int64_t rank_;
  Shape space_;
  Shape outputs_;  ///< Of an adaptive pool.
  std::optional<Sliding> sliding_;
};

Converter max_pool(int64_t rank, bool is_adaptive = false) {
  return [=](AtenCall& call) -> Values {
    const Value x = call.input();
    const Pool pool(call, x, rank, is_adaptive);
    const Value windows = pool.windows_of(x, full(x, {}, identity_of(Op::max, x.dtype())));
    const Value highest = pool.fold(Op::reduce_max, windows);
    // PyTorch gives the first of equal elements, but the last NaN.
    const Value places = pool.places();
    const Value wins = eq(windows, pool.against_windows(highest));
    const Value first = pool.fold(Op::reduce_min, where(wins, places, sym::Range::highest));
    const Value last_nan = pool.fold(Op::reduce_max, where(is_nan(windows), places, -1));
    return {highest, where(is_nan(highest), last_nan, first)};
  };
}

Converter max_pool_backward(int64_t rank) {
  return [rank](AtenCall& call) {
    call.ignore({"kernel_size", "stride", "padding", "dilation", "ceil_mode"});
    const Value gradient = call.input();
    const std::span<const Expr> shape = call.value("self").shape();
    const Expr area = element_count(pooled_sizes(call.value("self"), rank));
    const Expr planes = element_count(shape.first(shape.size() - rank));
    const auto as_rows = [&](Value x) {
      return reshape(x, {planes, element_count(pooled_sizes(x, rank))});
    };
    const Value zeros = full(gradient, {planes, area}, 0);
    const Value indices = as_rows(call.value("indices"));
    return reshape(
        apply(Op::scatter_add, {zeros, as_rows(gradient), positions(indices, 0), indices}),
        call.value("self").shape());
  };
}

Converter average_pool(int64_t rank, bool is_adaptive = false) {
  return [=](AtenCall& call) {
    const Value x = widen(call.input());
    const Pool pool(call, x, rank, is_adaptive);
    const Value totals = pool.fold(Op::reduce_sum, pool.windows_of(x, full(x, {}, 0)));
    const Op divide = is_float(x.dtype()) ? Op::div : Op::div_trunc;
    return cast(apply(divide, {totals, pool.divisor(call, x)}), call.input().dtype());
  };
}

Converter average_pool_backward(int64_t rank, bool is_adaptive = false) {
  return [=](AtenCall& call) {
    const Value gradient = widen(call.input());
    const Pool pool(call, call.value("self"), rank, is_adaptive);
    const Value places = pool.places();
    const Shape shape = joined({gradient.shape(), std::span(places.shape()).last(rank)});
    const Value shares =
        broadcast(pool.against_windows(gradient / pool.divisor(call, gradient)), shape);
    return cast(spread(shares, places, pool.space()), call.input().dtype());
  };
}

}  // namespace

Converters pooling_converters() {
  return {
      {"_adaptive_avg_pool2d", average_pool(2, true)},
      {"_adaptive_avg_pool2d_backward", average_pool_backward(2, true)},
      {"_adaptive_avg_pool3d", average_pool(3, true)},
      {"_adaptive_avg_pool3d_backward", average_pool_backward(3, true)},
      {"adaptive_avg_pool1d", average_pool(1, true)},
      {"adaptive_avg_pool2d", average_pool(2, true)},
      {"adaptive_avg_pool3d", average_pool(3, true)},
      {"adaptive_max_pool1d", max_pool(1, true)},
      {"adaptive_max_pool2d", max_pool(2, true)},
      {"adaptive_max_pool2d_backward", max_pool_backward(2)},
      {"adaptive_max_pool3d", max_pool(3, true)},
      {"adaptive_max_pool3d_backward", max_pool_backward(3)},
      {"avg_pool1d", average_pool(1)},
      {"avg_pool2d", average_pool(2)},
      {"avg_pool2d_backward", average_pool_backward(2)},
      {"avg_pool3d", average_pool(3)},
      {"avg_pool3d_backward", average_pool_backward(3)},
      {"max_pool1d", max_pool(1)},
      {"max_pool2d", max_pool(2)},
      {"max_pool2d_with_indices", max_pool(2)},
      {"max_pool2d_with_indices_backward", max_pool_backward(2)},
      {"max_pool3d", max_pool(3)},
      {"max_pool3d_with_indices", max_pool(3)},
      {"max_pool3d_with_indices_backward", max_pool_backward(3)},
  };
}

}  // namespace supple::aten

// Convolutions with channels last, through cuDNN. Each axis has equal zeros at both ends.
#include "base/matrix.h"
#include "kernels/cuda/dnn_graph.h"
#include "kernels/cuda/recipes.h"
#include "kernels/table.h"

namespace supple::cuda {
namespace {

/// In cuDNN's order, with channels second, and with at least two spatial axes. It works out the
/// groups from the channels of the images and of the filters.
struct ConvolutionProblem {
  DType dtype = DType::f32;
  DnnSizes x;
  DnnSizes filters;
  DnnSizes y;
  DnnWindow window;

  auto operator<=>(const ConvolutionProblem&) const = default;
};

/// `head`, then `unit` for the axis that a 1-D convolution lacks, and then `space`.
DnnSizes spatial(DnnSizes head, std::span<const int64_t> space, int64_t unit) {
  if (space.size() == 1) head.push_back(unit);
  head.insert(head.end(), space.begin(), space.end());
  return head;
}

DnnSizes channels_second(const Tensor& tensor) {
  const std::span<const int64_t> shape = tensor.shape();
  return spatial({shape[0], shape.back()}, shape.subspan(1, shape.size() - 2), 1);
}

DnnLayout with_channels_last(const DnnSizes& shape) {
  DnnSizes strides(shape.size(), 1);
  int64_t inside = shape[1];
  for (size_t axis = shape.size() - 1; axis > 1; inside *= shape[axis--]) strides[axis] = inside;
  strides[0] = inside;
  return {shape, strides};
}

std::shared_ptr<const DnnPlan> find_plan(const Queue& queue, const ConvolutionProblem& problem) {
  const DnnSession session(queue);
  using Plans = Recipes<ConvolutionProblem, std::shared_ptr<const DnnPlan>>;
  return state_of<Plans>(queue.gpu()).find(problem, [&] {
    DnnGraph graph;
    const DnnGraph::Value x = graph.stored(problem.dtype, with_channels_last(problem.x));
    const DnnGraph::Value filters =
        graph.stored(problem.dtype, with_channels_last(problem.filters));
    graph.convolve(x, filters, problem.window,
                   graph.stored(problem.dtype, with_channels_last(problem.y)));
    return std::make_shared<DnnPlan>(graph.plan(session));
  });
}

/// The call has four sizes for each spatial axis. This gives one of them.
DnnSizes for_each_axis(const Invocation& call, size_t which) {
  DnnSizes sizes;
  for (size_t i = which; i < call.arguments().sizes.size(); i += 4) sizes.push_back(call.size(i));
  return sizes;
}

}  // namespace

void run_convolution(const Invocation& call, Queue& queue, FaultWatch& /*faults*/) {
  const Device device = queue.gpu().device;
  Tensor x = call.tensor(call.operand(0), device);
  const Tensor columns = call.tensor(call.operand(1), device);
  const Tensor result = call.tensor(call.result(), device);
  if (x.element_count() == 0) return queue.fill_with_zeros(result);
  Tensor filters = turned(columns);
  for (Tensor* operand : {&x, &filters}) {
    if (!operand->is_dense() || !is_aligned(operand->data(), dnn_alignment))
      *operand = queue.clone(*operand);
  }
  const DnnSizes window = for_each_axis(call, 0);
  const int64_t depth = x.shape()[x.rank() - 1] / static_cast<int64_t>(call.attribute("groups"));
  const ConvolutionProblem problem{
      x.dtype(),
      channels_second(x),
      spatial({filters.shape()[0], depth}, window, 1),
      channels_second(result),
      {spatial({}, for_each_axis(call, 1), 1), spatial({}, for_each_axis(call, 2), 1),
       spatial({}, for_each_axis(call, 3), 0)}};
  const std::array<void*, 3> addresses = {x.data(), filters.data(), result.data()};
  at_place([&] { return strformat("convolution of {} with windows of {}", x, join(window, "x")); },
           [&] { find_plan(queue, problem)->run(queue, addresses); });
}

}  // namespace supple::cuda

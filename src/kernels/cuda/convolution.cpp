// Convolutions with channels last, through cuDNN. Each axis has equal zeros at both ends.
#include <limits>
#include <vector>

#include "kernels/cuda/dnn_session.h"
#include "kernels/cuda/recipes.h"
#include "kernels/table.h"

namespace supple::cuda {
namespace {

constexpr size_t max_dnn_workspace_bytes = size_t{1} << 30;

using Ints = std::vector<int>;

/// In cuDNN's order, with channels second, and with at least two spatial axes.
struct ConvolutionProblem {
  DType dtype = DType::f32;
  int groups = 1;
  Ints x;
  Ints filters;
  Ints y;
  Ints pads;
  Ints strides;
  Ints dilations;

  auto operator<=>(const ConvolutionProblem&) const = default;
};

struct ConvolutionRecipe {
  Owned x;
  Owned filters;
  Owned convolution;
  Owned y;
  int algorithm = 0;
  size_t workspace_bytes = 0;
};

int narrow(int64_t size) {
  if (size > std::numeric_limits<int>::max()) fail("{} is more than cuDNN's 32 bits hold", size);
  return static_cast<int>(size);
}

/// `head`, then `unit` for the axis that a 1-D convolution lacks, and then `space`.
Ints spatial(Ints head, std::span<const int64_t> space, int unit) {
  if (space.size() == 1) head.push_back(unit);
  for (const int64_t size : space) head.push_back(narrow(size));
  return head;
}

Ints channels_second(const Tensor& tensor) {
  const std::span<const int64_t> shape = tensor.shape();
  narrow(tensor.element_count());
  return spatial({narrow(shape[0]), narrow(shape.back())}, shape.subspan(1, shape.size() - 2), 1);
}

Owned describe_images(DType dtype, const Ints& sizes) {
  Ints strides(sizes.size(), 1);
  int inside = sizes[1];
  for (size_t axis = sizes.size() - 1; axis > 1; inside *= sizes[axis--]) strides[axis] = inside;
  strides[0] = inside;
  Owned tensor = make_owned(dnn().cudnnCreateTensorDescriptor, dnn().cudnnDestroyTensorDescriptor);
  dnn().cudnnSetTensorNdDescriptor(tensor.get(), dnn_type(dtype), static_cast<int>(sizes.size()),
                                   sizes.data(), strides.data());
  return tensor;
}

ConvolutionRecipe convolution_recipe(Handle handle, const ConvolutionProblem& problem) {
  const Dnn& api = dnn();
  ConvolutionRecipe recipe{
      describe_images(problem.dtype, problem.x),
      make_owned(api.cudnnCreateFilterDescriptor, api.cudnnDestroyFilterDescriptor),
      make_owned(api.cudnnCreateConvolutionDescriptor, api.cudnnDestroyConvolutionDescriptor),
      describe_images(problem.dtype, problem.y)};
  const auto rank = static_cast<int>(problem.pads.size());
  Handle convolution = recipe.convolution.get();
  api.cudnnSetFilterNdDescriptor(recipe.filters.get(), dnn_type(problem.dtype), CUDNN_TENSOR_NHWC,
                                 rank + 2, problem.filters.data());
  api.cudnnSetConvolutionNdDescriptor(convolution, rank, problem.pads.data(),
                                      problem.strides.data(), problem.dilations.data(),
                                      CUDNN_CROSS_CORRELATION, CUDNN_DATA_FLOAT);
  api.cudnnSetConvolutionGroupCount(convolution, problem.groups);
  // Tensor cores would round f32 operands to TF32.
  api.cudnnSetConvolutionMathType(convolution,
                                  is_half(problem.dtype) ? CUDNN_TENSOR_OP_MATH : CUDNN_FMA_MATH);

  // Each algorithm may be listed with and without tensor cores.
  std::array<ConvolutionChoice, 2 * size_t{CUDNN_CONVOLUTION_FWD_ALGO_COUNT}> choices{};
  int count = 0;
  api.cudnnGetConvolutionForwardAlgorithm_v7(
      handle, recipe.x.get(), recipe.filters.get(), convolution, recipe.y.get(),
      static_cast<int>(choices.size()), &count, choices.data());
  for (const ConvolutionChoice& choice : std::span(choices).first(count)) {
    // The later algorithms use transforms, which spread a NaN beyond its windows.
    if (choice.status != 0 || choice.determinism != CUDNN_DETERMINISTIC ||
        choice.algorithm > CUDNN_CONVOLUTION_FWD_ALGO_DIRECT)
      continue;
    recipe.algorithm = choice.algorithm;
    const int status = api.cudnnGetConvolutionForwardWorkspaceSize.unchecked(
        handle, recipe.x.get(), recipe.filters.get(), convolution, recipe.y.get(), recipe.algorithm,
        &recipe.workspace_bytes);
    if (status == 0 && recipe.workspace_bytes <= max_dnn_workspace_bytes) return recipe;
  }
  fail("cuDNN has no kernel for it");
}

ConvolutionRecipe find_recipe(const Queue& queue, const ConvolutionProblem& problem) {
  const DnnSession session(queue);
  return state_of<Recipes<ConvolutionProblem, ConvolutionRecipe>>(queue.gpu()).find(problem, [&] {
    return convolution_recipe(session.handle(), problem);
  });
}

/// One entry for each spatial axis.
struct Window {
  Dims shape;
  Dims strides;
  Dims dilations;
  Dims pads;
  int64_t groups = 1;
};

/// `filters` has a row for each filter.
void convolve(Queue& queue, Tensor x, Tensor filters, const Window& window, const Tensor& result) {
  if (x.element_count() == 0) return queue.fill_with_zeros(result);
  for (Tensor* operand : {&x, &filters}) {
    if (!operand->is_dense() || !is_aligned(operand->data(), dnn_alignment))
      *operand = queue.clone(*operand);
  }
  at_place([&] { return strformat("convolution of {} with windows of {}", x, window.shape); },
           [&] {
             const Ints images = channels_second(x);
             const int groups = narrow(window.groups);
             const ConvolutionRecipe recipe = find_recipe(
                 queue, {x.dtype(), groups, images,
                         spatial({narrow(filters.shape()[0]), images[1] / groups}, window.shape, 1),
                         channels_second(result), spatial({}, window.pads, 0),
                         spatial({}, window.strides, 1), spatial({}, window.dilations, 1)});
             const Owned workspace =
                 allocate(queue.gpu(), static_cast<int64_t>(recipe.workspace_bytes));
             const float one = 1;
             const float zero = 0;
             const DnnSession session(queue);
             dnn().cudnnConvolutionForward(
                 session.handle(), &one, recipe.x.get(), x.data(), recipe.filters.get(),
                 filters.data(), recipe.convolution.get(), recipe.algorithm, workspace.get(),
                 recipe.workspace_bytes, &zero, recipe.y.get(), result.data());
           });
  queue.note_launch();
}

}  // namespace

void run_convolution(const Invocation& call, Queue& queue, FaultWatch& /*faults*/) {
  Window window{.groups = static_cast<int64_t>(call.attribute("groups"))};
  for (size_t first = 0; first < call.arguments().sizes.size(); first += 4) {
    window.shape.push_back(call.size(first));
    window.strides.push_back(call.size(first + 1));
    window.dilations.push_back(call.size(first + 2));
    window.pads.push_back(call.size(first + 3));
  }
  const Device device = queue.gpu().device;
  const Tensor columns = call.tensor(call.operand(1), device);
  convolve(queue, call.tensor(call.operand(0), device),
           columns.view({columns.shape()[1], columns.shape()[0]},
                        {columns.strides()[1], columns.strides()[0]}),
           window, call.tensor(call.result(), device));
}

}  // namespace supple::cuda

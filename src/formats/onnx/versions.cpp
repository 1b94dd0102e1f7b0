// The facts are those of ONNX's changelog, for the ops that Supple may keep whole.
#include "formats/onnx/versions.h"

#include <algorithm>
#include <array>

#include "base/text.h"

namespace supple::onnx {
namespace {

struct Change {
  int64_t opset;
  std::string_view ops;
};

/// Where an older node stopped being valid, or came to mean something else.
constexpr std::array breaks = {
    Change{9, "BatchNormalization Scan Upsample"},
    Change{10, "Slice TopK Upsample"},
    Change{11, "Clip Pad Resize Scatter"},
    Change{12, "Dropout"},
    Change{13, "Hardmax LogSoftmax ReduceSum Softmax Split Squeeze Unsqueeze"},
    Change{14, "BatchNormalization"},
    Change{16, "RoiAlign"},
    Change{18,
           "ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin "
           "ReduceProd ReduceSumSquare Split"},
    Change{20, "DFT GridSample"},
    Change{21, "GroupNormalization"},
};

/// Where an op first came, or gained an input, an attribute, a mode or a dtype other than bf16.
constexpr std::array additions = {
    Change{
        18,
        "BitwiseAnd BitwiseNot BitwiseOr BitwiseXor CenterCropPad Col2Im GroupNormalization "
        "LpPool Mish OptionalGetElement OptionalHasElement Pad Resize ScatterElements ScatterND"},
    Change{19, "AveragePool Cast CastLike DeformConv Equal Pad QuantizeLinear Resize"},
    Change{20,
           "AffineGrid Gelu ImageDecoder IsInf ReduceMax ReduceMin RegexFullMatch StringConcat "
           "StringSplit"},
    Change{21, "DequantizeLinear QLinearMatMul QuantizeLinear"},
    Change{22, "AveragePool LpPool MaxPool"},
    Change{23, "Attention DequantizeLinear QuantizeLinear RMSNormalization RotaryEmbedding"},
    Change{24, "Attention Cast CastLike Swish TensorScatter"},
    Change{25, "Attention"},
    Change{26, "BitCast CumProd"},
    Change{27, "CausalConvWithState LinearAttention Range"},
    Change{28, "BitShift Celu SpaceToDepth SwiGLU"},
    Change{29,
           "CausalConvWithState DequantizePacked GatherND Expm1 GeGLU GroupedMatMul HammingWindow "
           "LinearAttention Log1p LogCumSumExp MeanVarianceNormalization Pack ScatterElements "
           "ScatterND Unpack"},
};

}  // namespace

bool carries_over(std::string_view op, int64_t from, int64_t to) {
  const auto is_crossed = [&](const Change& change) {
    return std::min(from, to) < change.opset && change.opset <= std::max(from, to) &&
           std::ranges::count(split(change.ops, ' '), op) > 0;
  };
  return std::ranges::none_of(breaks, is_crossed) &&
         (from <= to || std::ranges::none_of(additions, is_crossed));
}

int64_t ir_version_for(int64_t opset) {
  constexpr std::array first_opsets = {19, 21, 23, 24, 25, 28};  // Of versions 9 and on.
  return 8 + (std::ranges::upper_bound(first_opsets, opset) - first_opsets.begin());
}

}  // namespace supple::onnx

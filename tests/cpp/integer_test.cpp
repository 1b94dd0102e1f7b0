// Quantised products against the interpreter's plain meaning, with each set of the CPU's features.
#include <gmock/gmock.h>

#include "driver/compile.h"
#include "guarded_run.h"
#include "ir/rewrite.h"
#include "ops/math.h"
#include "ops/quantize.h"
#include "ops/windows.h"
#include "passes/weights/pack_weights.h"
#include "sym/context.h"

namespace supple::test {
namespace {

class Integers : public testing::TestWithParam<std::string> {
 public:
  const ScopedVariable cap{"SUPPLE_ISA", GetParam()};
  Random random{0};
  Graph graph;

  Expr symbol(const std::string& name) { return graph.sizes().symbol(name); }
  Value input(DType dtype, const Shape& shape) {
    return graph.add_input(strformat("x{}", graph.inputs().size()), {dtype, shape});
  }

  /// Half are at the ends of the range, where a sum of pairs in 16 bits would saturate.
  Tensor bytes(DType dtype, const Dims& shape) {
    Tensor result = Tensor::empty(dtype, shape);
    for (std::byte& byte : std::span(result.data(), result.byte_count()))
      byte = std::byte(random.one_in(2) ? random.pick<int64_t>({255, 127, 128})
                                        : random.between(0, 255));
    return result;
  }
  Value codes(DType dtype, const Dims& shape) { return ops::constant(graph, bytes(dtype, shape)); }
  Value scales(const Dims& shape) {
    return ops::constant(graph, random_tensor(random, DType::f32, shape));
  }

  /// The kernel must be among those that run, and the graph that it leaves must export the same.
  void expect_right(const std::string& kernel, const std::vector<Sizes>& calls, double tolerance) {
    const auto single = compile(rebuild(graph), Settings({.threads = 1}));
    const Program threaded(compile(rebuild(graph), Settings({.threads = 3})));
    const Graph exported = Pipeline().prepare_export(unpack_weights(single->graph));
    SCOPED_TRACE(threaded.explain());
    EXPECT_THAT(threaded.explain(), testing::HasSubstr(kernel));
    for (const Sizes& sizes : calls) {
      Tensors inputs = random_inputs(random, graph, sizes);
      for (Tensor& each : inputs)
        each = is_float(each.dtype()) ? each : bytes(each.dtype(), each.shape());
      SCOPED_TRACE(join(inputs));
      const Tensor expected = expected_outputs(graph, inputs)[0];
      const Tensor shared = threaded(inputs)[0];
      EXPECT_EQ(difference(shared, expected, tolerance), "");
      EXPECT_EQ(
          difference(run_guarded(general_executor(*single), inputs, Guard::after)[0], shared, 0),
          "");
      if (&sizes == calls.data() + 1) {
        EXPECT_EQ(difference(expected_outputs(exported, inputs)[0], expected, tolerance), "");
      }
    }
    graph = Graph();
  }
};

TEST_P(Integers, SumsAreExactForEachSignAndZeroPoint) {
  int round = 0;
  for (const auto& [depth, columns] :
       {std::pair(1, 1), std::pair(67, 33), std::pair(1600, 70), std::pair(64, 300)}) {
    const DType left = round % 2 == 0 ? DType::u8 : DType::i8;
    const DType right = round++ < 2 ? DType::i8 : DType::u8;
    const Value x =
        ops::dequantize(input(left, {symbol("m"), depth}), {}, input(left, {symbol("m"), 1}));
    const Value zero = round == 2 ? Value() : codes(right, {1, columns});
    graph.add_output("y",
                     ops::matmul(x, ops::dequantize(codes(right, {depth, columns}), {}, zero)));
    expect_right("matmul_bytes", {{{"m", 0}}, {{"m", 2}}, {{"m", 37}}}, 0);
  }
}

TEST_P(Integers, OperandsThatAreNoConstantsMayHaveAnyStrides) {
  const Value lhs = ops::transpose(input(DType::u8, {2, symbol("k"), symbol("m")}));
  const Value rhs = input(DType::i8, {2, symbol("k"), symbol("n")});
  graph.add_output("y", ops::matmul(ops::dequantize(lhs, {}, {}), ops::dequantize(rhs, {}, {})));
  expect_right("matmul_bytes", {{{"k", 0}}, {{"k", 7}}, {{"m", 125}, {"k", 70}, {"n", 19}}}, 0);
}

TEST_P(Integers, ConvolutionsPadWithTheZeroPoint) {
  for (const auto& [channels, size, stride] :
       {std::tuple(3, 7, 2), std::tuple(180, 3, 1), std::tuple(17, 1, 1)}) {
    const Value images =
        ops::channels_first(input(DType::u8, {symbol("b"), symbol("h"), 9, channels}));
    const Value zero = size == 7 ? input(DType::u8, {symbol("b"), 1, 1, 1}) : input(DType::u8, {});
    const Value filters =
        ops::dequantize(codes(DType::i8, {20, channels, size, size}), scales({20, 1, 1, 1}),
                        size == 7 ? codes(DType::i8, {}) : Value());
    const Shape pads(2, size / 2);
    graph.add_output(
        "y",
        ops::apply(Op::conv, {ops::dequantize(images, scales({}), zero), filters, scales({20})},
                   ops::conv_attributes({{size, size}, {stride, stride}, {1, 1}, pads, pads}, 1)));
    expect_right("convolve_bytes", {{{"b", 0}}, {{"b", 2}, {"h", 1}}, {{"b", 2}, {"h", 8}}}, 1e-5);
  }
}

TEST_P(Integers, WeightsInBlocksMeetFloatsOrRoundedBlocks) {
  for (int round = 0; round < 6; ++round) {
    const int64_t step = round % 3 == 0 ? 16 : 64;
    const int64_t depth = round == 2 ? 450 : 448;
    const bool is_rounded = round >= 4;
    const DType dtype = round == 1 ? DType::i8 : DType::u8;
    const Value weights = round == 3
                              ? codes(dtype, {70, depth})
                              : ops::nibbles(codes(DType::u8, {70, depth / 2}), depth, dtype);
    const int64_t blocks = divide_up(depth, step);
    const Value zeros =
        round % 2 == 0 ? ops::nibbles(codes(DType::u8, {70, divide_up(blocks, 2)}), blocks, dtype)
                       : ops::full(weights, {}, dtype == DType::u8 ? 8 : 0);
    const Value matrix = ops::apply(Op::dequantize, {weights, scales({70, blocks}), zeros},
                                    {.axis = 1, .step = step, .approximate = is_rounded});
    graph.add_output(
        "y", ops::matmul(input(DType::f32, {symbol("m"), depth}), ops::transpose(matrix)) * 0.5);
    expect_right("matmul_blocks", {{{"m", 0}}, {{"m", 1}}, {{"m", 5}}, {{"m", 131}}},
                 is_rounded ? 1e-2 : 1e-5);
  }
}

TEST_P(Integers, RoundedBlocksOfEachWidthAndLength) {
  for (int round = 0; round < 8; ++round) {
    const int64_t step = round % 2 == 0 ? 32 : 16;
    const bool has_nibbles = round % 4 < 2;
    const Value weights = has_nibbles ? ops::nibbles(codes(DType::u8, {150, 48}), 96, DType::u8)
                                      : codes(DType::i8, {150, 96});
    const Value zeros = round >= 4 && !has_nibbles ? codes(DType::i8, {150, 96 / step})
                                                   : ops::full(weights, {}, has_nibbles ? 8 : 0);
    const Value matrix = ops::apply(Op::dequantize, {weights, scales({150, 96 / step}), zeros},
                                    {.axis = 1, .step = step, .approximate = true});
    const Value product = ops::matmul(input(DType::f32, {symbol("m"), 96}), ops::transpose(matrix));
    graph.add_output("y", round >= 4 ? ops::cast(product, DType::f64) : product);
    expect_right("matmul_blocks", {{{"m", 1}}, {{"m", 6}}, {{"m", 23}}}, 1e-2);
  }
}

INSTANTIATE_TEST_SUITE_P(EachCap, Integers,
                         testing::ValuesIn(host_caps({"avx-vnni", "avx512", "avx512-vnni", "amx"})),
                         [](const auto& run) {
                           std::string name = run.param;
                           std::ranges::replace(name, '-', '_');
                           return name;
                         });

}  // namespace
}  // namespace supple::test

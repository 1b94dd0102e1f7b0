// Products of 16-bit floats against the interpreter, with each set of the CPU's features.
#include <gmock/gmock.h>

#include "driver/compile.h"
#include "guarded_run.h"
#include "ir/rewrite.h"
#include "ops/math.h"
#include "ops/windows.h"
#include "sym/context.h"

namespace supple::test {
namespace {

using namespace ops;

class Halves : public testing::TestWithParam<std::tuple<std::string, DType>> {
 public:
  const ScopedVariable cap{"SUPPLE_ISA", std::get<0>(GetParam())};
  const DType half = std::get<1>(GetParam());
  Random random{0};
  Graph graph;

  Expr symbol(const std::string& name) { return graph.sizes().symbol(name); }
  Value input(const Shape& shape) {
    return graph.add_input(strformat("x{}", graph.inputs().size()), {half, shape});
  }
  Value weight(const Dims& shape) { return constant(graph, random_tensor(random, half, shape)); }

  /// Also compares bit for bit across thread counts. Returns the general plan's weight bytes.
  int64_t expect_right(const std::vector<Sizes>& calls, size_t kernels = 0) {
    const auto single = compile(rebuild(graph), Settings({.threads = 1}));
    const Program threaded(compile(rebuild(graph), Settings({.threads = 3})));
    SCOPED_TRACE(threaded.explain());
    if (kernels > 0) {
      EXPECT_EQ(single->parts[0].block->usual().notes.size(), kernels);
    }
    for (const Sizes& sizes : calls) {
      const Tensors inputs = random_inputs(random, graph, sizes);
      SCOPED_TRACE(join(inputs));
      const Tensors expected = expected_outputs(graph, inputs);
      const Tensors shared = threaded(inputs);
      const Tensors alone = Program(single)(inputs);
      const Tensors guarded = run_guarded(general_executor(*single), inputs, Guard::after);
      for (size_t i = 0; i < expected.size(); ++i) {
        const double tolerance = is_half(expected[i].dtype()) ? 8e-3 : 1e-5;
        EXPECT_EQ(difference(shared[i], expected[i], tolerance), "");
        EXPECT_EQ(difference(guarded[i], expected[i], tolerance), "");
        EXPECT_EQ(difference(alone[i], shared[i], 0), "");
      }
    }
    int64_t bytes = 0;
    for (const Tensor& each : general_executor(*single).plan().constants)
      bytes += each.byte_count();
    graph = Graph();
    return bytes;
  }
};

TEST_P(Halves, PackedWeightsStayIn16BitsAndSumInF32) {
  std::vector<Sizes> calls;
  for (const int64_t m : {0, 1, 5, 17, 19, 33, 130}) calls.push_back({{"m", m}});
  for (const auto& [depth, columns] : {std::pair(35, 33), std::pair(802, 64), std::pair(32, 300)}) {
    graph.add_output("y",
                     matmul(widen(input({symbol("m"), depth})), widen(weight({depth, columns}))));
    EXPECT_LE(expect_right(calls, 1), round_up(depth, 2) * round_up(columns, 64) * 2);
  }
}

TEST_P(Halves, AnEpilogueGivesAnotherDtypeAndSeveralResults) {
  for (const int64_t columns : {40, 700}) {
    const Value x = input({2, symbol("m"), 64});
    const Value rounded = cast(tanh(matmul(widen(x), widen(weight({64, columns}))) * 0.01), half);
    graph.add_output("rounded", rounded);
    graph.add_output("again", rounded * rounded);
    expect_right({{{"m", 1}}, {{"m", 70}}, {{"m", 200}}}, 1);
  }
}

TEST_P(Halves, OperandsThatAreNoConstantsMayHaveAnyStrides) {
  for (int turned = 0; turned < 4; ++turned) {
    const auto operand = [&](Expr rows, Expr columns, bool is_turned) {
      return widen(is_turned ? transpose(input({columns, rows})) : input({rows, columns}));
    };
    const Value lhs = operand(symbol("m"), symbol("k"), turned % 2 == 1);
    graph.add_output("y", matmul(lhs, operand(symbol("k"), symbol("n"), turned / 2 == 1)));
    expect_right({{{"k", 0}}, {{"m", 1}, {"k", 7}}, {{"m", 125}, {"k", 776}, {"n", 70}}}, 1);
  }
}

TEST_P(Halves, ConvolutionsOfEachKind) {
  struct Layer {
    int64_t channels, filters, size, stride, groups;
  };
  for (const auto [channels, filters, size, stride, groups] :
       {Layer{3, 24, 7, 2, 1}, Layer{70, 20, 3, 1, 1}, Layer{16, 70, 3, 2, 1},
        Layer{40, 66, 1, 1, 1}, Layer{17, 19, 3, 1, 1}, Layer{24, 20, 3, 1, 2},
        Layer{130, 130, 3, 1, 130}}) {
    for (const DType result : {half, DType::f32}) {
      const Value x = channels_first(input({symbol("b"), symbol("h"), symbol("w"), channels}));
      const Shape pads(2, size / 2);
      const Sliding sliding{{size, size}, {stride, stride}, {1, 1}, pads, pads};
      const Value filter = widen(weight({filters, channels / groups, size, size}));
      const Value y = apply(Op::conv, {widen(x), filter, widen(weight({filters}))},
                            conv_attributes(sliding, groups));
      graph.add_output("y", cast(channels_last(abs(y)), result));
      expect_right({{{"b", 1}, {"h", 1}, {"w", 2}}, {{"b", 2}, {"h", 19}, {"w", 22}}});
    }
  }
}

TEST_P(Halves, AttentionReadsThemAsTheyAre) {
  const Shape keys = {2, symbol("n"), symbol("d")};
  const Values operands = {widen(input({2, symbol("m"), symbol("d")})), widen(input(keys)),
                           widen(input(keys))};
  graph.add_output("y", apply(Op::attention, operands, {.scale = 0.05}));
  expect_right({{{"m", 1}, {"d", 16}}, {{"m", 30}, {"n", 400}, {"d", 34}}, {{"m", 5}, {"d", 7}}},
               1);
}

INSTANTIATE_TEST_SUITE_P(
    EachCap, Halves,
    testing::Combine(testing::ValuesIn(host_caps({"avx512", "avx512-bf16", "amx"})),
                     testing::Values(DType::f16, DType::bf16)),
    [](const auto& run) {
      std::string name = strformat("{}_{}", std::get<0>(run.param), std::get<1>(run.param));
      std::ranges::replace(name, '-', '_');
      return name;
    });

}  // namespace
}  // namespace supple::test

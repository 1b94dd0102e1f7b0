// Convolution kernels against the interpreter, with every buffer beside a guard page.
#include <gtest/gtest.h>

#include <algorithm>

#include "driver/compile.h"
#include "guarded_run.h"
#include "ir/print.h"
#include "ir/rewrite.h"
#include "ops/windows.h"
#include "passes/pipeline.h"
#include "sym/context.h"

namespace supple::test {
namespace {

class Convolutions : public testing::TestWithParam<Isa> {
 public:
  const ScopedVariable cap{"SUPPLE_ISA", std::string(to_string(GetParam()))};
  Random random{0};

  static Value images(Graph& graph, int64_t channels, int64_t rank) {
    Shape shape = {graph.sizes().symbol("b"), channels};
    for (int64_t axis = 0; axis < rank; ++axis)
      shape.push_back(graph.sizes().symbol(strformat("s{}", axis)));
    return graph.add_input("x", {DType::f32, shape});
  }

  Value weight(Graph& graph, const Dims& shape, bool is_constant) {
    if (is_constant) return ops::constant(graph, random_tensor(random, DType::f32, shape));
    return graph.add_input(strformat("w{}", graph.inputs().size()),
                           {DType::f32, Shape(shape.begin(), shape.end())});
  }

  Value layer(Value x, int64_t filters, const ops::Sliding& sliding, int64_t groups = 1,
              bool is_constant = true) {
    Dims shape = {filters, x.shape()[1].constant() / groups};
    for (const Expr size : sliding.size) shape.push_back(size.constant());
    const Value taps = weight(x.graph(), shape, is_constant);
    const Value bias = random.one_in(4) ? Value() : weight(x.graph(), {filters}, is_constant);
    return ops::apply(Op::conv, {x, taps, bias}, ops::conv_attributes(sliding, groups));
  }

  Shape sizes_between(int64_t rank, int64_t low, int64_t high) {
    Shape sizes(rank);
    for (Expr& size : sizes) size = random.between(low, high);
    return sizes;
  }

  static ops::Sliding square(int64_t size, int64_t stride = 1) {
    return {{size, size}, {stride, stride}, {1, 1}, {size / 2, size / 2}, {size / 2, size / 2}};
  }

  /// Also compares bit for bit across thread counts.
  void expect_right(const Graph& graph, const std::vector<Sizes>& calls) {
    const auto single = compile(rebuild(graph), Settings({.threads = 1}));
    const Program threaded(compile(rebuild(graph), Settings({.threads = 3})));
    SCOPED_TRACE(threaded.explain());
    for (const Sizes& sizes : calls) {
      const Tensors inputs = random_inputs(random, graph, sizes);
      SCOPED_TRACE(join(inputs));
      const Tensor expected = expected_outputs(graph, inputs)[0];
      const Tensor shared = threaded(inputs)[0];
      EXPECT_EQ(difference(shared, expected, 1e-5), "");
      for (const Guard guard : {Guard::before, Guard::after})
        EXPECT_EQ(difference(run_guarded(general_executor(*single), inputs, guard)[0], shared, 0),
                  "");
    }
  }
};

TEST_P(Convolutions, AnyGeometryIsRight) {
  for (int seed = 0; seed < seed_count(40); ++seed) {
    SCOPED_TRACE(seed);
    random = Random(seed);
    const int64_t rank = random.between(1, 3);
    const auto each = [&](int64_t low, int64_t high) { return sizes_between(rank, low, high); };
    const auto groups = random.pick<int64_t>({1, 1, 2, 19});
    const auto width = [&] {
      return groups * (random.one_in(2) ? 1 : random.between(1, 70 / groups));
    };
    Graph graph;
    Value x = images(graph, width(), rank);
    // The second layer reads channels last, as the first cannot.
    for (int64_t i = random.between(1, 2); i > 0; --i) {
      const ops::Sliding sliding{each(1, 3), each(1, 2), each(1, 2), each(2, 3), each(2, 2)};
      const int64_t filters = width();
      x = layer(x, filters, sliding, groups, !random.one_in(4));
    }
    graph.add_output("y", random.one_in(2) ? ops::apply(Op::relu, {x}) : x + x);
    expect_right(graph,
                 {{{"b", 0}}, {{"b", 1}, {"s0", 1}, {"s1", 1}, {"s2", 1}}, {{"b", 2}, {"s0", 9}}});
  }
}

TEST_P(Convolutions, AFewPlanesAreReadFromStrips) {
  for (int seed = 0; seed < seed_count(12); ++seed) {
    SCOPED_TRACE(seed);
    random = Random(seed);
    const int64_t rank = random.between(1, 2);
    const auto each = [&](int64_t low, int64_t high) { return sizes_between(rank, low, high); };
    // The widest windows have more terms than one block of a product.
    const ops::Sliding sliding{seed < 3 ? each(9, 9) : each(3, 4), each(1, 2), each(1, 2),
                               each(0, 20), each(17, 20)};
    Graph graph;
    const Value x = images(graph, seed < 3 ? 7 : random.between(1, 3), rank);
    const Value y = layer(x, random.between(1, 35), sliding, 1, seed % 3 != 0);
    graph.add_output("y", random.one_in(2) ? ops::apply(Op::relu, {y}) : y + y);
    const char* across = rank == 1 ? "s0" : "s1";
    Sizes narrow = {{"b", 2}, {"s0", 1}};
    Sizes wide = {{"b", 1}, {"s0", 2}};
    narrow[across] = 30;
    wide[across] = 131;
    expect_right(graph, {narrow, wide});
  }
}

TEST_P(Convolutions, WinogradTilesOfBothSizesHangOverTheEdges) {
  for (const auto& [channels, filters, points] :
       {std::tuple(19, 70, 36), std::tuple(390, 130, 16)}) {
    Graph graph;
    const Value x = layer(images(graph, 1, 2), channels, square(1));
    graph.add_output("y", ops::apply(Op::abs, {layer(x, filters, square(3))}));
    const Graph prepared = Pipeline({.panel_width = 16}).prepare(rebuild(graph));
    EXPECT_TRUE(std::ranges::any_of(prepared.nodes(), [&, points = points](const Node& node) {
      return node.op == Op::convolve && node.operands[3] && node.operands[3].shape()[1] == points;
    }));
    expect_right(graph, {{{"b", 1}, {"s0", 13}, {"s1", 11}}, {{"b", 40}, {"s0", 1}, {"s1", 2}}});
  }
}

TEST_P(Convolutions, ABottleneckRunsInBands) {
  for (const int64_t stride : {1, 2}) {
    Graph graph;
    const Value wide = ops::apply(Op::relu, {layer(images(graph, 3, 2), 100, square(1))});
    const Value mixed = ops::apply(Op::abs, {layer(wide, 100, square(3, stride), 100)});
    graph.add_output("y", layer(mixed, 5, square(1)));
    expect_right(graph, {{{"b", 2}, {"s0", 61}, {"s1", 35}}, {{"b", 1}, {"s0", 2}, {"s1", 900}}});
  }
}

INSTANTIATE_TEST_SUITE_P(EachIsa, Convolutions, testing::ValuesIn(host_isas()),
                         [](const auto& run) { return std::string(to_string(run.param)); });

}  // namespace
}  // namespace supple::test

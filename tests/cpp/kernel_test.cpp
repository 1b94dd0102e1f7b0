// What fuses, and the kernels at sizes that random graphs do not reach.
#include <gmock/gmock.h>

#include "driver/compile.h"
#include "guarded_run.h"
#include "ir/parse.h"

namespace supple::test {
namespace {

using testing::HasSubstr;

class Kernels : public testing::TestWithParam<Isa> {
 public:
  const ScopedVariable cap{"SUPPLE_ISA", std::string(to_string(GetParam()))};
  Random random{0};

  /// Compares with the interpreter on guarded buffers, and bit for bit across thread counts.
  void expect_right(const std::string& text, const std::vector<Sizes>& calls, size_t kernels) {
    SCOPED_TRACE(text);
    const Graph graph = parse(text);
    const auto single = compile(parse(text), Settings({.threads = 1}));
    const Program threaded = compile_text(text, {.threads = 5});
    EXPECT_EQ(single->parts[0].block->usual().notes.size(), kernels) << threaded.explain();
    for (const Sizes& sizes : calls) {
      const Tensors inputs = random_inputs(random, graph, sizes);
      SCOPED_TRACE(join(inputs));
      const Tensors expected = expected_outputs(graph, inputs);
      const Tensors guarded = run_guarded(general_executor(*single), inputs, Guard::after);
      const Tensors shared = threaded(inputs);
      for (size_t i = 0; i < expected.size(); ++i) {
        EXPECT_EQ(difference(guarded[i], expected[i], 2e-6), "");
        EXPECT_EQ(difference(shared[i], guarded[i], 0), "");
      }
    }
  }

  std::string weight(int64_t rows, int64_t columns) {
    const Tensor values = random_tensor(random, DType::f32, {rows, columns});
    return strformat("constant value={}{{{}}}", values, join(values_of(values)));
  }
};

const std::vector<Sizes> rows_and_columns = {{{"m", 1}, {"n", 1}},
                                             {{"m", 3}, {"n", 0}},
                                             {{"m", 0}, {"n", 5}},
                                             {{"m", 70}, {"n", 301}},
                                             {{"m", 2}, {"n", 9001}}};

TEST_P(Kernels, ChainsOfViewsAndRowReductionsAreOneKernel) {
  const auto one = [&](const std::string& body) {
    expect_right("graph(%x: f32[m, n], %y: f32[n], %z: f32[m, 4, n]) {\n" + body + "\n}",
                 rows_and_columns, 1);
  };
  one("%s = add %x, %y \n return gelu %s");
  one("%s = mul %x, 0.3 \n %p = softmax %s, axis=1 \n return sqrt %p");
  one("%s = add %x, %y \n %r = layer_norm %s, %y, %y, axis=1, epsilon=0.1 \n return %r");
  one("%t = permute %z, axes=[1, 0, 2] \n %e = tanh %t \n return reshape %e, shape=[4*m*n]");
  one("%t = permute %z, axes=[0, 2, 1] \n %f = reshape %t, shape=[m, 4*n] \n return neg %f");
  one("return mean %z, axes=[1]");
  one("%r = relu %x \n %d = add %x, %x \n return cat %r, %d, axis=1");
}

TEST_P(Kernels, PackedMatmulRunsItsTailAsAnEpilogue) {
  std::vector<Sizes> calls;
  for (const int64_t m : {0, 1, 2, 3, 4, 5, 6, 7, 13, 20, 110}) calls.push_back({{"m", m}});
  for (const auto& [depth, columns] : {std::pair(5, 3), std::pair(400, 70), std::pair(16, 176)}) {
    expect_right(
        strformat("graph(%x: f32[2, m, {}], %r: f32[m, {}]) {{\n %w = {} \n %p = matmul %x, %w \n"
                  "%s = add %p, %r \n return gelu %s }}",
                  depth, columns, weight(depth, columns)),
        calls, 1);
  }
}

TEST_P(Kernels, MatmulTakesStridedAndBroadcastOperands) {
  expect_right(
      R"(graph(%x: f32[k, b, m], %y: f32[c, n, k]) {
    %lhs = permute %x, axes=[1, 2, 0]
    %rhs = permute %y, axes=[0, 2, 1]
    return matmul %lhs, %rhs })",
      {{{"k", 0}}, {{"c", 1}, {"m", 50}, {"n", 81}, {"k", 33}}, {{"b", 1}, {"k", 800}, {"n", 17}}},
      1);
}

TEST_P(Kernels, AttentionReadsAndWritesHeadsInPlace) {
  expect_right(
      R"(graph(%x: f32[b, n, 3, 2, d], %bias: f32[b, 1, 1, n], %keep: bool[n, n], %w: f32[2*d, 5]) {
    %parts = permute %x, axes=[2, 0, 3, 1, 4]
    %list = unbind %parts, axis=0
    %q, %k, %v = unpack %list, size=3
    %heads = attention %q, %k, %v, %bias, %keep, scale=0.1, fill=-inf, zero_masked=true
    %merged = permute %heads, axes=[0, 2, 1, 3]
    %rows = reshape %merged, shape=[b, n, 2*d]
    return matmul %rows, %w })",
      {{{"n", 0}},
       {{"n", 1}},
       {{"n", 25}, {"d", 32}},
       {{"n", 70}, {"d", 70}, {"b", 1}},
       {{"n", 400}, {"d", 2}, {"b", 1}}},
      2);
}

TEST_P(Kernels, LongSumsStayAccurate) {
  const Tensor tenths = tensor(DType::f32, {}, {0.1});
  const Program rows = compile_text("graph(%x: f32[m, n]) { return reduce_sum %x, axes=[1] }");
  const Program columns = compile_text("graph(%x: f32[m, n]) { return reduce_sum %x, axes=[0] }");
  EXPECT_NEAR(values_of(rows({tenths.view({1, 4000001}, {0, 0})})[0])[0], 400000.1, 1);
  EXPECT_NEAR(values_of(columns({tenths.view({1000001, 2}, {0, 0})})[0])[1], 100000.1, 0.3);
}

TEST_P(Kernels, BadIndicesAndDivisorsRaiseFromAnyThread) {
  const Program program = compile_text(R"(graph(%table: i32[10, 64], %ids: i64[n], %by: i32[n, 1]) {
    %rows = gather %table, %ids, axis=0 at "lookup"
    return div_trunc %rows, %by at "scale" })",
                                       {.threads = 4});
  const Tensor table = random_tensor(random, DType::i32, {10, 64});
  for (const int64_t count : {1, 3000}) {
    const auto call = [&](double last_id, double last_divisor) {
      std::vector<double> ids(count, 9);
      std::vector<double> divisors(count, 1);
      ids.back() = last_id;
      divisors.back() = last_divisor;
      return error_of([&] {
        (void)program(
            {table, tensor(DType::i64, {count}, ids), tensor(DType::i32, {count, 1}, divisors)});
      });
    };
    EXPECT_EQ(call(10, 1), "lookup: gather: index 10 is out of range for size 10");
    EXPECT_EQ(call(-1, 1), "lookup: gather: index -1 is out of range for size 10");
    EXPECT_EQ(call(0, 0), "scale: div_trunc: integer division by zero");
    EXPECT_EQ(call(0, -1), "no error");
  }
}

TEST_P(Kernels, AnIndexIsCheckedEvenWhenItCannotChangeTheResult) {
  const Program program = compile_text(R"(graph(%table: f32[1], %ids: i64[m, n]) {
    %picked = gather %table, %ids, axis=0
    return reduce_sum %picked, axes=[1] })");
  EXPECT_THAT(
      error_of([&] {
        (void)program({tensor(DType::f32, {1}, {5}), tensor(DType::i64, {1, 3}, {0, 4, 0})});
      }),
      HasSubstr("index 4 is out of range for size 1"));
}

TEST_P(Kernels, AVeryLongChainIsCutIntoKernels) {
  std::string text = "graph(%v0: f32[m, n]) {\n";
  for (int i = 0; i < 1000; ++i) text += strformat("%v{} = add %v{}, 0.5\n", i + 1, i);
  text += "return %v1000 }";
  expect_right(text, {{}}, 1);
  EXPECT_EQ(general_executor(*compile(parse(text), Settings({}))).plan().steps[0].parts.size(), 4);
}

TEST_P(Kernels, SiblingsJoinsAndRowsOfOtherLengthsShareAKernel) {
  const auto one = [&](const std::string& body) {
    expect_right("graph(%x: f32[m, n], %y: f32[n], %z: f32[m, 4, n]) {\n" + body + "\n}",
                 rows_and_columns, 1);
  };
  one("%q = mul %x, %x \n %a = reduce_sum %x, axes=[0] \n %b = reduce_sum %q, axes=[0] \n return "
      "%a, %b");
  one("%r, %c, %s = layer_norm %x, axis=1, epsilon=0.1 \n %t = tanh %x \n return %r, %t");
  one("%e = tanh %x \n %t = permute %e, axes=[1, 0] \n %u = neg %t \n return %e, %u");
  one("%s = sin %x \n return pad %s, 7, axis=1, start=1, size=n + 3");
  one("%s = sin %x \n %f = neg %x \n return cat %s, %x, %f, %s, axis=0");
  one("%w = tanh %y \n %r = reduce_max %z, axes=[2] \n %t = reduce_max %r, axes=[1], "
      "keep_dims=true \n"
      "%p = mul %x, %w \n return max %p, %t");
}

TEST_P(Kernels, RowsOfEveryLengthPickASchedule) {
  const std::vector<Sizes> calls = {{{"m", 37}, {"n", 3}},
                                    {{"m", 40}, {"n", 0}},
                                    {{"m", 1}, {"n", 70001}},
                                    {{"m", 3}, {"n", 40000}},
                                    {{"m", 999}, {"n", 19}}};
  for (const std::string axes : {"[0]", "[1]", "[0, 1]"}) {
    expect_right(
        strformat(
            "graph(%x: f32[m, n], %i: i8[m, n]) {{ %f = cast %i, dtype=f32 \n %s = add %x, %f \n"
            "%a = mean %s, axes={0} \n %b = reduce_max %i, axes={0} \n return %a, %b }}",
            axes),
        calls, 1);
  }
  expect_right("graph(%x: f32[m, n]) { return softmax %x, axis=1 }", calls, 1);
  expect_right("graph(%x: f32[m, 2, n]) { return permute %x, axes=[2, 1, 0] }", calls, 1);
}

TEST_P(Kernels, SmallMatmulsRunInsideAChain) {
  expect_right(
      strformat(
          "graph(%x: f32[m, 3, 8]) {{ %t = permute %x, axes=[0, 2, 1] \n %p = matmul %x, %t \n"
          "%f = reshape %p, shape=[m, 9] \n %s = softmax %f, axis=1 \n %w = {} \n"
          "%y = matmul %s, %w \n return tanh %y }}",
          weight(9, 70)),
      {{{"m", 0}}, {{"m", 1}}, {{"m", 7}}, {{"m", 1501}}}, 1);
}

INSTANTIATE_TEST_SUITE_P(EachIsa, Kernels, testing::ValuesIn(host_isas()),
                         [](const auto& run) { return std::string(to_string(run.param)); });

}  // namespace
}  // namespace supple::test

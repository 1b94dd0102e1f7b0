// Attention under masks that follow from positions: right, and in memory that is linear.
#include <gmock/gmock.h>

#include "driver/compile.h"
#include "guarded_run.h"
#include "ir/parse.h"
#include "runtime/bind.h"

namespace supple::test {
namespace {

/// `body` has %q, %k, the positions %i and %j of queries and keys, and the padding %real.
Graph attention_graph(const std::string& body) {
  return parse(
      R"(graph(%q: f32[2, m, 4], %k: f32[2, n, 4], %real: bool[2, 1, n], %slopes: f32[2, 1, 1]) {
    %rows = iota size=m
    %i = reshape %rows, shape=[m, 1]
    %j = iota size=n
    %causal = le %j, %i
    %distance = sub %j, %i
)" + body +
      "}");
}

int64_t arena_bytes(const Executor& executor, const Tensors& inputs) {
  std::vector<int64_t> values = executor.plan().sizes.blank_values();
  bind_sizes(executor.plan(), inputs, values);
  std::vector<int64_t> offsets(executor.plan().arena.size());
  return lay_out_arena(executor.plan(), values, offsets);
}

class Masked : public testing::TestWithParam<std::string> {};

TEST_P(Masked, AttentionIsRightAndLinear) {
  const Graph graph = attention_graph(GetParam());
  Random random(0);
  for (const Isa isa : host_isas()) {
    const ScopedVariable cap("SUPPLE_ISA", std::string(to_string(isa)));
    const auto state = compile(attention_graph(GetParam()), Settings({.threads = 2}));
    const Executor& executor = general_executor(*state);
    for (const auto& [m, n] : {std::pair(0, 3), std::pair(3, 0), std::pair(1, 1), std::pair(1, 70),
                               std::pair(9, 1), std::pair(30, 21), std::pair(440, 430)}) {
      const Tensors inputs = random_inputs(random, graph, {{"m", m}, {"n", n}});
      SCOPED_TRACE(join(inputs));
      const Tensor expected = expected_outputs(graph, inputs)[0];
      EXPECT_EQ(difference(Program(state)(inputs)[0], expected, 2e-5), "");
      for (const Guard guard : {Guard::before, Guard::after})
        EXPECT_EQ(difference(run_guarded(executor, inputs, guard)[0], expected, 2e-5), "");
    }
    EXPECT_LT(arena_bytes(executor, random_inputs(random, graph, {{"m", 3000}, {"n", 3000}})),
              200000);
  }
}

INSTANTIATE_TEST_SUITE_P(
    EachKind, Masked,
    testing::Values(
        "return attention %q, %k, %k, none, %causal, scale=0.1, fill=-inf, zero_masked=true",
        R"(%keep = bit_and %causal, %real
        return attention %q, %k, %k, none, %keep, scale=0.1, cap=2.0, fill=-inf, zero_masked=true)",
        R"(%near = lt -40, %distance
        %window = bit_and %causal, %near
        %keep = bit_and %window, %real
        %alibi = mul %slopes, %distance
        %bias = mul %alibi, 0.01
        return attention %q, %k, %k, %bias, %keep, scale=0.1, fill=-inf, zero_masked=true)",
        R"(%keep = bit_and %causal, %real
        %zero = constant value=f32[]{0}
        %bias = where %keep, %zero, -3e38
        return attention %q, %k, %k, %bias, scale=0.1)"));

}  // namespace
}  // namespace supple::test

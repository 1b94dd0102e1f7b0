// Library kernels that no random graph has, against the interpreter and beside guard pages.
#include <gmock/gmock.h>

#include "driver/compile.h"
#include "guarded_run.h"
#include "ir/parse.h"

namespace supple::test {
namespace {

class GuardedLibrary : public testing::TestWithParam<std::string> {};

TEST_P(GuardedLibrary, AgreesWithTheInterpreter) {
  const Graph graph = parse(GetParam());
  Random random(0);
  for (const Isa isa : host_isas()) {
    const ScopedVariable cap("SUPPLE_ISA", std::string(to_string(isa)));
    const auto state = compile(parse(GetParam()), Settings({.threads = 2}));
    for (const auto& [m, n] :
         {std::pair(0, 3), std::pair(1, 1), std::pair(3, 9), std::pair(50, 21)}) {
      const Tensors inputs = random_inputs(random, graph, {{"m", m}, {"n", n}});
      SCOPED_TRACE(join(inputs));
      const Tensor expected = expected_outputs(graph, inputs)[0];
      EXPECT_EQ(difference(Program(state)(inputs)[0], expected, 1e-4), "");
      for (const Guard guard : {Guard::before, Guard::after}) {
        const Tensor found = run_guarded(general_executor(*state), inputs, guard)[0];
        EXPECT_EQ(difference(found, expected, 1e-4), "");
      }
    }
  }
}

INSTANTIATE_TEST_SUITE_P(
    EachKernel, GuardedLibrary,
    testing::Values(
        R"(graph(%q: f32[2, m, 5], %k: f32[2, n, 5], %keep: bool[m, n], %g: f32[2, m, 5]) {
          return attention_gradients %q, %k, %k, none, %keep, none, none, %g, scale=0.1, fill=-inf })",
        R"(graph(%bias: f32[2, m, n], %keep: bool[3, 1, 1, n]) {
          return mask_peaks %bias, %keep, shape=[3, 2, m, n], fill=-7.0, adds_fill=true })",
        R"(graph(%q: f32[2, m, 5], %bias: f32[2, 2, 100, 100], %keep: bool[2, 1, 1, 100]) {
          %rows = iota size=m
          %places = mul %rows, 3
          return ragged_attention %q, %q, %q, %bias, %keep, none, none, %places, shape=[2, 100], scale=0.1, fill=-9.0 })",
        R"(graph(%x: f32[2, m, n, 18], %g: f32[2, m, n, 14]) {
          %parts = filter_gradients %x, %g, shape=[1, 3], size=3, strides=[1, 1], pads=[1, 1, 0, 1], dilations=[1, 1], groups=2
          return reduce_sum %parts, axes=[0] })",
        R"(graph(%x: f32[m, n, 16], %w: f32[12, 16]) {
          return convolve %x, %w, shape=[3], strides=[1], pads=[1, 1], dilations=[1], groups=4 })",
        R"(graph(%x: f32[m, n, 6], %w: f32[9, 32]) {
          return convolve %x, %w, shape=[3], strides=[1], pads=[1, 1], dilations=[1], groups=2 })"));

TEST(RaggedAttention, RefusesPlacesThatAreOutOfOrderOrRange) {
  const Program program = compile_text(R"(graph(%q: f32[2, 1], %places: i64[2]) {
    return ragged_attention %q, %q, %q, none, none, none, none, %places, shape=[2, 3], scale=1.0 })");
  const auto error_for = [&](double first, double second) {
    return error_of([&] {
      program({tensor(DType::f32, {2, 1}, {1, 2}), tensor(DType::i64, {2}, {first, second})});
    });
  };
  EXPECT_THAT(error_for(4, 4), testing::HasSubstr("the place 4 does not come after 4"));
  EXPECT_THAT(error_for(0, 6), testing::HasSubstr("6"));
}

}  // namespace
}  // namespace supple::test

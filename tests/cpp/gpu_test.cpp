// The CUDA back end at sizes and in forms that random graphs do not reach, and its contracts.
#include <dlfcn.h>
#include <gmock/gmock.h>

#include <thread>

#include "../emulator/counts.h"
#include "ir/parse.h"
#include "kernels/cuda/memory.h"
#include "support.h"

namespace supple::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

const Device gpu = parse_device("cuda");

Program compile_for_gpu(std::string_view text) { return compile_text(text, {.device = "cuda"}); }

/// Null on a real GPU.
const emulator::Counts* emulator_counts() {
  void* library = dlopen(SUPPLE_EMULATOR_DIR "/libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
  return library == nullptr ? nullptr
                            : reinterpret_cast<const emulator::Counts* (*)()>(
                                  dlsym(library, "supple_emulator_counts"))();
}

void expect_right(const std::string& text, const std::vector<Sizes>& calls,
                  double tolerance = 2e-6) {
  SCOPED_TRACE(text);
  const Graph graph = parse(text);
  const Program program = compile_for_gpu(text);
  Random random(0);
  for (const Sizes& sizes : calls) {
    const Tensors inputs = random_inputs(random, graph, sizes);
    SCOPED_TRACE(join(inputs));
    const Tensors expected = expected_outputs(graph, inputs);
    const Tensors actual = program(inputs);
    for (size_t i = 0; i < expected.size(); ++i)
      EXPECT_EQ(difference(actual[i], expected[i], tolerance), "");
  }
}

std::vector<Sizes> matrices(const std::vector<std::pair<int64_t, int64_t>>& shapes) {
  std::vector<Sizes> calls;
  for (const auto& [m, n] : shapes) calls.push_back({{"m", m}, {"n", n}});
  return calls;
}

TEST(Gpu, PointwiseKernelsTakeAnyAlignmentAndTranspose) {
  const auto calls = matrices({{1, 1}, {0, 5}, {5, 64}, {33, 67}, {70, 31}});
  expect_right(
      "graph(%x: f16[m, n], %y: f32[n], %keep: bool[m, 1]) {\n %s = add %x, %y \n return where "
      "%keep, %s, 0.0 }",
      calls);
  expect_right(
      "graph(%x: f32[2, n, m], %y: bf16[2, m, n]) {\n %t = permute %x, axes=[0, 2, 1] \n return "
      "mul %t, %y }",
      calls);
}

TEST(Gpu, RowsOfAnyLengthAreNormalised) {
  const auto calls =
      matrices({{300, 1}, {37, 10}, {9, 130}, {3, 1024}, {2, 8192}, {2, 8193}, {3, 0}});
  expect_right(
      "graph(%x: f32[m, n], %w: f32[n]) {\n %y = layer_norm %x, %w, %w, axis=1, epsilon=0.1 \n "
      "return %y }",
      calls);
  expect_right("graph(%x: bf16[m, n]) { return softmax %x, axis=1 }", calls, 4e-3);
}

TEST(Gpu, ReductionsRunAlongEitherAxisAndAcrossBlocks) {
  expect_right("graph(%x: f32[m, n]) { return reduce_sum %x, axes=[1] }",
               matrices({{500, 3}, {2, 5000}, {2, 40001}}));
  expect_right(
      "graph(%x: f32[m, n]) {\n %s = reduce_sum %x, axes=[0] \n %t = reduce_max %x, axes=[0] \n "
      "return %s, %t }",
      matrices({{1, 1}, {3, 700}, {500, 3}, {1100, 40}}));
  const Program total = compile_for_gpu("graph(%x: f32[n]) { return reduce_sum %x, axes=[0] }");
  EXPECT_NEAR(values_of(total({tensor(DType::f32, {}, {0.1}).view({1000001}, {0})})[0])[0],
              100000.1, 0.1);
}

TEST(Gpu, ScansSortsAndScattersKeepTheirOrder) {
  expect_right(R"(graph(%x: i8[m, n], %f: f32[m, n]) {
    %sums = cumsum %f, axis=1
    %products = cumprod %x, axis=0
    %order = argsort %x, axis=1, size=n, descending=true
    %least = argsort %f, axis=0, size=min(m, 2)
    return %sums, %products, %order, %least })",
               matrices({{1, 1}, {0, 4}, {3, 700}, {67, 5}}), 1e-5);
  const Program scatter = compile_for_gpu(R"(graph(%x: f32[n], %u: f32[m], %i: i64[m]) {
    %added = scatter_add %x, %u, %i, axis=0, wrap=true
    %set = scatter %x, %u, %i, axis=0, wrap=true
    return %added, %set })");
  const Tensor x = tensor(DType::f32, {3}, {1, 2, 3});
  const Tensor updates = tensor(DType::f32, {4}, {10, 20, 40, 80});
  EXPECT_THAT(error_of([&] { (void)scatter({x, updates, tensor(DType::i64, {4}, {0, 3, 0, 0})}); }),
              HasSubstr("index 3 is out of range for size 3"));
  const Tensors results = scatter({x, updates, tensor(DType::i64, {4}, {2, 0, -1, 0})});
  EXPECT_THAT(values_of(results[0]), ElementsAre(101, 2, 53));
  EXPECT_THAT(values_of(results[1]), ElementsAre(80, 2, 40));
}

TEST(Gpu, MatmulTakesAnyLayoutAndItsEpilogues) {
  expect_right(
      R"(graph(%x: f32[b, k, m], %y: f32[c, n, k]) {
    %lhs = permute %x, axes=[0, 2, 1]
    %rhs = permute %y, axes=[0, 2, 1]
    return matmul %lhs, %rhs })",
      {{{"k", 0}}, {{"c", 1}, {"m", 9}, {"n", 17}, {"k", 5}}, {{"b", 1}, {"k", 1}, {"m", 1}}});
  for (const char* activation : {"relu %s", "gelu %s, approximate=true"}) {
    expect_right(strformat("graph(%x: f32[2, m, 6], %w: f32[6, n], %b: f32[n]) {{\n %p = matmul "
                           "%x, %w \n %s = add %p, %b \n return {} }}",
                           activation),
                 matrices({{1, 1}, {7, 16}, {0, 3}}), 1e-5);
  }
  expect_right("graph(%x: f16[m, n], %w: f16[n, 3]) { return matmul %x, %w }", matrices({{5, 16}}),
               1e-3);
  expect_right("graph(%x: f64[m, n], %w: f64[n, 3]) { return matmul %x, %w }", matrices({{5, 16}}),
               1e-12);
}

TEST(Gpu, AnEpilogueKeepsANan) {
  const Program program = compile_for_gpu(
      "graph(%x: f32[m, 1], %w: f32[1, 1]) {\n %p = matmul %x, %w \n return relu %p }");
  EXPECT_THAT(values_of(program(
                  {tensor(DType::f32, {3, 1}, {NAN, -1, 2}), tensor(DType::f32, {1, 1}, {1})})[0]),
              ElementsAre(testing::IsNan(), 0, 2));
}

TEST(Gpu, AReluThatAGraphPutsInItsProductKeepsANanToo) {
  const Program program = compile_for_gpu(
      "graph(%x: f32[m, 1], %w: f32[1, 1]) { return dense %x, %w, dtype=f32, relu=true }");
  EXPECT_THAT(values_of(program(
                  {tensor(DType::f32, {3, 1}, {NAN, -1, 2}), tensor(DType::f32, {1, 1}, {1})})[0]),
              ElementsAre(testing::IsNan(), 0, 2));
}

TEST(Gpu, AnInputInHostMemoryMayChangeOnceTheCallReturns) {
  const Program program = compile_for_gpu("graph(%x: f32[n], %y: f32[n]) { return add %x, %y }");
  const Tensor x = tensor(DType::f32, {3}, {1, 2, 3});
  const Tensor sum = program({x, to_device(x, program.device())})[0];
  x.data<float>()[0] = 100;
  EXPECT_THAT(values_of(to_device(sum, {})), ElementsAre(2, 4, 6));
}

TEST(Gpu, ConvolutionsOfEachRankAndPadding) {
  const auto calls = matrices({{1, 5}, {2, 9}, {0, 6}});
  expect_right(R"(graph(%x: f32[m, 4, n, 7], %w: f32[6, 2, 3, 2], %b: f32[6]) {
    %y = conv %x, %w, %b, strides=[2, 1], pads=[1, 0, 1, 2], dilations=[1, 2], groups=2
    return relu %y })",
               calls);
  expect_right(
      "graph(%x: f16[m, 3, n], %w: f16[2, 3, 3]) { return conv %x, %w, strides=[1], pads=[1, 1], "
      "dilations=[1] }",
      calls, 2e-3);
  expect_right(R"(graph(%x: f32[m, 2, 3, 3, n]) {
    %w = constant value=f32[2, 2, 1, 1, 2]{1, 2, 3, 4, 5, 6, 7, 8}
    return conv %x, %w, strides=[1, 1, 1], pads=[0, 0, 0, 0, 0, 0], dilations=[1, 1, 1] })",
               calls);
}

TEST(Gpu, AttentionRunsInCudnnOrInOurKernel) {
  const std::string text =
      R"(graph(%q: f16[2, m, 3, 40], %k: f16[2, 3, n, 40], %v: f16[2, 1, n, 8], %keep: bool[m, n]) {
    %heads = permute %q, axes=[0, 2, 1, 3]
    return attention %heads, %k, %v, none, %keep, scale=0.1, fill=-inf, zero_masked=true })";
  expect_right(text, matrices({{1, 170}, {35, 1}, {2, 0}}), 2e-3);
  const emulator::Counts* counts = emulator_counts();
  const int64_t before = counts != nullptr ? counts->attentions : 0;
  expect_right(text, matrices({{9, 2}, {11, 37}}), 2e-3);
  EXPECT_TRUE(counts == nullptr || counts->attentions == before + 2);
}

TEST(Gpu, CausalAttentionTakesAnyLeadAndGroupedHeads) {
  const std::string text = R"(graph(%q: bf16[1, 2, 3, m, 8], %k: bf16[1, 2, 1, n, 8]) {
    %rows = iota size=m
    %query = reshape %rows, shape=[m, 1]
    %lead = size size=n - m + 1
    %end = add %query, %lead
    %key = iota size=n
    %is_past = lt %key, %end
    return attention %q, %k, %k, none, %is_past, scale=0.3, fill=-inf })";
  expect_right(text, matrices({{9, 9}, {10, 15}, {12, 12}, {4, 150}, {40, 33}, {3, 0}}), 2e-2);
}

TEST(Gpu, AConstantMaskIsCausalOnlyIfItIsATriangle) {
  for (const char* mask :
       {"true, false, false, true, true, false", "true, false, false, false, true, false",
        "false, false, false, false, false, false"}) {
    expect_right(strformat(R"(graph(%q: f16[2, 8], %k: f16[3, 8]) {{
      %keep = constant value=bool[2, 3]{{{}}}
      return attention %q, %k, %k, none, %keep, scale=0.3, fill=-inf, zero_masked=true }})",
                           mask),
                 {{}}, 2e-3);
  }
}

TEST(Gpu, ABadIndexOrDivisorRaisesAndTheNextCallWorks) {
  const Program program = compile_for_gpu(R"(graph(%table: i32[m, 4], %i: i64[n], %d: i32[]) {
    %rows = gather %table, %i, axis=0
    return div_trunc %rows, %d })");
  const auto call = [&](const Dims& shape, double index, double divisor) {
    const Tensor table = tensor(DType::i32, {}, {6}).view(shape, {0, 0}).clone();
    return values_of(
        program({table, tensor(DType::i64, {1}, {index}), tensor(DType::i32, {}, {divisor})})[0]);
  };
  EXPECT_THAT(error_of([&] { call({2, 4}, 1e15, 1); }),
              HasSubstr("index 1000000000000000 is out of range for size 2"));
  EXPECT_THAT(error_of([&] { call({0, 4}, 0, 1); }),
              HasSubstr("index 0 is out of range for size 0"));
  EXPECT_THAT(error_of([&] { call({2, 4}, 1, 0); }), HasSubstr("integer division by zero"));
  EXPECT_THAT(call({2, 4}, 1, 2), ElementsAre(3, 3, 3, 3));
}

TEST(Gpu, OffsetsGetMoreBitsWhenTheyNeedThem) {
  // The padded tensor is never in memory, but its offsets are worked out.
  const Program program = compile_for_gpu(R"(graph(%x: f32[n], %far: i64) {
    %padded = pad %x, 7.0, axis=0, start=far, size=n + far
    return slice %padded, axis=0, start=0, size=2, step=4294967296 })");
  const Tensor x = tensor(DType::f32, {3}, {1, 2, 3});
  EXPECT_THAT(values_of(program({x, tensor_of((int64_t{1} << 32) - 1, DType::i64)})[0]),
              ElementsAre(7, 2));
}

TEST(Gpu, AWarmCallUsesTheCallersStreamAndMemoryAndNeverWaits) {
  const Program program = compile_for_gpu(R"(graph(%x: f32[m, 2], %scale: f32[]) {
    %w = constant value=f32[2, 2]{1, 2, 3, 4}
    %s = mul %x, %scale
    %p = matmul %s, %w
    return softmax %p, axis=1 })");
  const Tensors inputs = {to_device(tensor(DType::f32, {1, 2}, {1, -1}), gpu),
                          tensor(DType::f32, {}, {2})};
  EXPECT_EQ(program(inputs)[0].device(), gpu);
  const emulator::Counts* counts = emulator_counts();
  if (counts == nullptr) GTEST_SKIP() << "only the emulator tells";

  static int64_t allocations = 0;
  const emulator::Counts before = *counts;
  Tensors outputs;
  {
    const ScopedStream stream(&allocations, [](Device device, int64_t bytes) {
      ++allocations;
      const ScopedStream pooled(nullptr);
      const cuda::Gpu& owner = cuda::gpu_of(device);
      const cuda::ScopedContext context(owner);
      return cuda::allocate(owner, bytes);
    });
    outputs = program(inputs);
  }
  EXPECT_EQ(counts->waits + counts->event_waits, before.waits + before.event_waits);
  EXPECT_EQ(counts->pool_allocations - before.pool_allocations, allocations);
  EXPECT_EQ(counts->last_stream, &allocations);
  EXPECT_EQ(counts->pool_threshold, UINT64_MAX);
  EXPECT_THAT(values_of(to_device(outputs[0], {})), ElementsAre(0.5, 0.5));

  const int64_t launched = stats().kernels_launched;
  EXPECT_EQ(program({Tensor::empty(DType::f32, {0, 2}), inputs[1]})[0].element_count(), 0);
  EXPECT_EQ(stats().kernels_launched, launched);
}

TEST(Gpu, ThreadsShareAProgram) {
  const Program program =
      compile_for_gpu("graph(%t: f32[m], %i: i64[n]) { return gather %t, %i, axis=0 }");
  std::vector<std::jthread> threads;
  for (const double index : {0, 1, 2, 3}) {
    threads.emplace_back([&, index] {
      for (int call = 0; call < 20; ++call) {
        const std::string error = error_of([&] {
          EXPECT_THAT(values_of(program(
                          {tensor(DType::f32, {2}, {0, 1}), tensor(DType::i64, {1}, {index})})[0]),
                      ElementsAre(index));
        });
        EXPECT_THAT(
            error,
            HasSubstr(index < 2 ? "no error" : strformat("index {} is", static_cast<int>(index))));
      }
    });
  }
}

TEST(Gpu, AMissingDeviceOrTooMuchMemoryIsAnError) {
  const std::string text = "graph(%n: i64) { return iota size=n }";
  EXPECT_THAT(error_of([&] { compile_text(text, {.device = "cuda:99"}); }),
              HasSubstr("cuda:99 is not available: the number of GPUs"));
  const Program program = compile_for_gpu(text);
  EXPECT_THAT(error_of([&] { (void)program({tensor(DType::i64, {}, {1e14})}); }),
              HasSubstr("cannot allocate 800000000000000 bytes on cuda:0"));
  EXPECT_THAT(values_of(program({tensor(DType::i64, {}, {2})})[0]), ElementsAre(0, 1));
  EXPECT_THAT(error_of([&] {
                (void)compile_text("graph(%x: f32[n]) { return neg %x }")(
                    {to_device(tensor(DType::f32, {1}, {1}), gpu)});
              }),
              HasSubstr("it is on cuda:0, and the program on the CPU"));
}

}  // namespace
}  // namespace supple::test

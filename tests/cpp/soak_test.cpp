// A service under load: many threads, ever new shapes, and some bad calls. `SUPPLE_TEST_SEEDS` is
// the number of shapes, and each is called ten times.
#include <gmock/gmock.h>

#include <atomic>
#include <functional>
#include <iostream>
#include <thread>

#include "base/digest.h"
#include "ir/parse.h"
#include "runtime_support.h"

namespace supple::test {
namespace {

constexpr std::string_view model =
    R"(graph(%ids: i64[b, n], %table: f32[v, 16], %w: f32[16, 16], %bias: f32[k]) {
  %x = gather %table, %ids, axis=0
  %p = matmul %x, %w
  %shifted = add %p, %bias
  %q = tanh %shifted
  %mixed = attention %q, %q, %x, scale=0.2
  %y = layer_norm %mixed, axis=2, epsilon=0.1
  return reduce_sum %y, axes=[1]
})";
constexpr int callers = 8;
constexpr int rounds = 10;
constexpr int one_bad_call_in = 20;

/// Those of each number have shapes of their own. Some are empty, broadcast or transposed.
Tensors inputs_for(int64_t number) {
  Random random(number);
  const int64_t words = 3 + number / 400;
  const Tensor ids = Tensor::empty(DType::i64, {number % 8, number / 8 % 50});
  std::generate_n(ids.data<int64_t>(), ids.element_count(),
                  [&] { return random.between(0, words - 1); });
  const Tensor w = random_tensor(random, DType::f32, {16, 16});
  return {ids, random_tensor(random, DType::f32, {words, 16}),
          number % 7 == 0 ? w.view({16, 16}, {1, 16}) : w,
          random_tensor(random, DType::f32, {number % 3 == 0 ? 1 : 16})};
}

/// Returns a part of the message that they must get.
std::string spoil(Tensors& inputs, int64_t kind) {
  if (kind % 3 == 0) {
    inputs[0] = tensor(DType::i64, {1, 2}, {0, 1000});
    return "index 1000 is out of range";
  }
  inputs[2] = kind % 3 == 1 ? Tensor::empty(DType::f32, {16, 5}) : inputs[0];
  return "input \"w\" should be f32[16, 16]";
}

std::string bits_of(const Tensor& output) {
  return digest({output.data<char>(), static_cast<size_t>(output.byte_count())});
}

/// Each shape's first good answer must match the interpreter's, and the rest must have its bits.
void soak(const std::function<Tensor(const Tensors&)>& call) {
  const int shapes = seed_count(400);
  std::vector<std::string> known(shapes, bits_of(Tensor::empty(DType::f32, {0})));
  std::vector<char> is_known(shapes);
  const auto make_call = [&](const Graph& graph, int round, int number) {
    Tensors inputs = inputs_for(number);
    if ((number + round) % one_bad_call_in == 0) {
      const std::string message = spoil(inputs, number / one_bad_call_in);
      EXPECT_THAT(error_of([&] { call(inputs); }), testing::HasSubstr(message));
      return;
    }
    const Tensor output = call(inputs);
    if (std::exchange(is_known[number], 1) == 0) {
      EXPECT_EQ(difference(output, expected_outputs(graph, inputs)[0], 1e-4), "") << number;
      known[number] = bits_of(output);
    }
    EXPECT_EQ(bits_of(output), known[number]) << number;
  };
  std::vector<int64_t> resident;
  for (int round = 0; round < rounds; ++round) {
    std::atomic<int> next = 0;
    std::vector<std::jthread> threads(callers);
    for (std::jthread& thread : threads) {
      thread = std::jthread([&] {
        const Graph graph = parse(model);
        for (int number = next++; number < shapes; number = next++) make_call(graph, round, number);
      });
    }
    threads.clear();
    resident.push_back(resident_bytes() >> 10);
  }
  std::cout << "resident kB after each round: " << join(resident) << '\n';
#if !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__)  // They keep what is freed.
  EXPECT_LT(resident.back() - resident[1], 4096);
#endif
}

TEST(Soak, ACompiledProgram) {
  const Program program = compile_text(model, {.threads = 3});
  soak([&](const Tensors& inputs) { return program(inputs)[0]; });
}

TEST(Soak, ASavedProgramThroughTheCApi) {
  const TemporaryFolder folder;
  compile_text(model).save(folder.path() / "m.supple");
  const runtime::Program program(folder.path() / "m.supple", 3);
  soak([&](const Tensors& inputs) {
    if (inputs[0].element_count() == 35) program.release_memory();
    return view_of(program(c_inputs(inputs))[0]).clone();
  });
}

}  // namespace
}  // namespace supple::test

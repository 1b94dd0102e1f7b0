// Compiled kernels against the interpreter, on guarded buffers, for each instruction set and for a
// GPU.
#include "random_graph.h"

#include <gtest/gtest.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>

#include "driver/compile.h"
#include "guarded_run.h"
#include "ir/parse.h"
#include "ir/print.h"
#include "ir/rewrite.h"

namespace supple::test {
namespace {

constexpr int steps = 12;
constexpr int shards = 4;

/// What is running, to print if it touches a guard page.
std::string current_case;

void report_fault(int number) {
  if (write(STDERR_FILENO, current_case.data(), current_case.size()) >= 0)
    std::signal(number, SIG_DFL);
}

struct Outcome {
  std::string fault;
  int compared_calls = 0;
};

bool is_quick(const Graph& graph, const Sizes& sizes) {
  return std::ranges::all_of(graph.nodes(), [&](const Node& node) {
    return node.types[0].is_list() || evaluate(element_count(node.types[0].shape), sizes) < 30000;
  });
}

/// The same elements laid out otherwise: with the axes in reverse order, and perhaps with gaps.
Tensor restrided(Random& random, const Tensor& tensor) {
  Dims strides = tensor.shape();
  int64_t stride = random.between(1, 2);
  for (size_t axis = 0; axis < tensor.rank(); ++axis)
    strides[axis] = std::exchange(stride, stride * (tensor.shape()[axis] + random.between(0, 1)));
  Tensor result = Tensor::empty(tensor.dtype(), {stride}).view(tensor.shape(), strides);
  for (int64_t position = 0; position < tensor.element_count(); ++position) {
    int64_t offset = 0;
    for (int64_t axis = std::ssize(strides) - 1, rest = position; axis >= 0;
         rest /= tensor.shape()[axis--])
      offset += rest % tensor.shape()[axis] * strides[axis];
    write_number(tensor.dtype(), result.data() + offset * size_of(tensor.dtype()),
                 element_at(tensor, position));
  }
  return result;
}

/// Makes some inputs transposed, and some expanded along an axis.
void vary_layouts(Random& random, Tensors& inputs) {
  for (Tensor& input : inputs) {
    if (input.rank() > 0 && random.one_in(4)) {
      Dims strides = input.strides();
      strides[random.between(0, std::ssize(strides) - 1)] = 0;
      input = input.view(input.shape(), strides);
    } else if (random.one_in(2)) {
      input = restrided(random, input);
    }
  }
}

std::string compare_call(const RandomGraph& made, const Program::State& state,
                         const Tensors& inputs, const Tensors& expected) {
  Tensors pooled(expected.size());
  const Device device = state.machine.device;
  Tensors placed;
  for (const Tensor& input : inputs) placed.push_back(strided_copy(input, device));
  state.routine->run(placed, pooled, Misfit::raise);
  for (size_t i = 0; i < expected.size(); ++i) {
    const std::string fault = difference(to_device(pooled[i], {}), expected[i], made.tolerances[i]);
    if (!fault.empty()) return strformat("output {} of the concretized plan: {}", i, fault);
  }
  if (state.parts.size() > 1) return "";
  general_executor(state).run(placed, pooled);
  for (const Guard guard : {Guard::before, Guard::after}) {
    // The emulator guards all its memory, so there the second run only has to repeat the first.
    Tensors guarded =
        device.is_gpu() ? pooled : run_guarded(general_executor(state), inputs, guard);
    if (device.is_gpu() && guard == Guard::after) general_executor(state).run(inputs, guarded);
    for (size_t i = 0; i < expected.size(); ++i) {
      const Tensor output = to_device(guarded[i], {});
      std::string fault = difference(output, expected[i], made.tolerances[i]);
      if (fault.empty()) fault = difference(to_device(pooled[i], {}), output, 0);
      if (!fault.empty()) return strformat("output {}: {}", i, fault);
    }
  }
  return "";
}

Outcome try_graph(int seed, int step_count, const std::string& device) {
  const RandomGraph made = random_graph(seed, step_count);
  Outcome outcome;
  Sizes sizes;
  const std::string text = print(made.graph);
  current_case = strformat("seed {} in\n{}", seed, text);
  const std::string error = error_of([&] {
    const auto state = compile(rebuild(made.graph), Settings({.threads = 3, .device = device}));
    Random random(seed);
    for (int call = 0; call < 8 && outcome.fault.empty(); ++call) {
      const int64_t shared = random.between(2, 20);
      for (const char* name : {"a", "b", "c"}) {
        sizes[name] =
            call < 2 ? shared : random.pick<int64_t>({0, 1, 1, 2, 3, 7, 16, 17, 35, shared});
      }
      current_case = strformat("seed {} with a={}, b={}, c={} in\n{}", seed, sizes["a"], sizes["b"],
                               sizes["c"], text);
      Tensors inputs;
      const auto prepare = [&] {
        if (is_quick(made.graph, sizes))
          inputs = random_inputs(random, made.graph, sizes, call % 3 == 1);
      };
      if (error_of(prepare) != "no error" || inputs.empty()) continue;
      if (call == 1 || call == 6) vary_layouts(random, inputs);
      Tensors expected;
      if (error_of([&] { expected = expected_outputs(made.graph, inputs); }) == "no error") {
        outcome.fault = compare_call(made, *state, inputs, expected);
        ++outcome.compared_calls;
      } else if (error_of([&] { (void)Program(state)(inputs); }) == "no error") {
        outcome.fault = "it took sizes that the interpreter refuses";
      }
    }
  });
  if (error != "no error") outcome.fault = error;
  if (!outcome.fault.empty()) outcome.fault += ": " + current_case;
  return outcome;
}

void try_shard(int shard, int seeds, const std::string& device) {
  std::signal(SIGSEGV, report_fault);
  int graphs = 0;
  int calls = 0;
  for (int seed = shard; seed < seed_count(seeds); seed += shards, ++graphs) {
    const Outcome outcome = try_graph(seed, steps, device);
    calls += outcome.compared_calls;
    if (outcome.fault.empty()) continue;
    std::string smallest;
    for (int fewer = 1; smallest.empty() && fewer <= steps; ++fewer)
      smallest = try_graph(seed, fewer, device).fault;
    ADD_FAILURE() << smallest;
  }
  EXPECT_GT(calls, 4 * graphs) << "too few calls were valid for the test to mean much";
}

class RandomGraphs : public testing::TestWithParam<std::tuple<Isa, int>> {};

TEST_P(RandomGraphs, MatchTheInterpreter) {
  const auto [isa, shard] = GetParam();
  const ScopedVariable cap("SUPPLE_ISA", std::string(to_string(isa)));
  try_shard(shard, 400, "cpu");
}

class GpuRandomGraphs : public testing::TestWithParam<int> {};

TEST_P(GpuRandomGraphs, MatchTheInterpreter) { try_shard(GetParam(), 24, "cuda"); }

INSTANTIATE_TEST_SUITE_P(EachShard, GpuRandomGraphs, testing::Range(0, shards));

INSTANTIATE_TEST_SUITE_P(EachIsa, RandomGraphs,
                         testing::Combine(testing::ValuesIn(host_isas()),
                                          testing::Range(0, shards)),
                         [](const auto& run) {
                           return strformat("{}_{}", std::get<0>(run.param),
                                            std::get<1>(run.param));
                         });

TEST(RandomGraphText, ParsesBackToTheSameMeaning) {
  for (int seed = 0; seed < seed_count(300); ++seed) {
    const Graph graph = random_graph(seed, steps).graph;
    const std::string text = print(rebuild(graph), {.origins = true});
    SCOPED_TRACE(strformat("seed {}:\n{}", seed, text));
    const Graph parsed = parse(text);
    EXPECT_EQ(print(parse(print(parsed))), print(parsed));
    Random random(seed);
    Tensors inputs;
    Tensors expected;
    if (error_of([&] {
          expected = expected_outputs(graph, inputs = random_inputs(random, graph));
        }) != "no error")
      continue;
    const Tensors actual = expected_outputs(parsed, inputs);
    for (size_t i = 0; i < expected.size(); ++i)
      EXPECT_EQ(difference(actual[i], expected[i], 0), "");
  }
}

}  // namespace
}  // namespace supple::test

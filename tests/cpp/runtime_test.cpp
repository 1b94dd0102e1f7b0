// The pool, the arena and the executor.
#include <gmock/gmock.h>

#include <atomic>
#include <thread>

#include "base/files.h"
#include "base/thread_pool.h"
#include "plan/memory_plan.h"
#include "runtime/bind.h"
#include "runtime/cpus.h"
#include "support.h"
#include "sym/context.h"

// Counts every allocation in the process while `is_counting`.
namespace {
std::atomic<bool> is_counting;
std::atomic<int> allocations;
}  // namespace

#if !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__)
// NOLINTBEGIN(readability-*): these are glibc's names.
extern "C" void* __libc_malloc(size_t bytes);
extern "C" void* malloc(size_t bytes) noexcept {
  if (is_counting) ++allocations;
  return __libc_malloc(bytes);
}
// NOLINTEND(readability-*)
#endif

namespace supple::test {
namespace {

constexpr std::string_view small_model = R"(graph(%x: f32[b, n, 32], %w: f32[32, 32]) {
  %p = matmul %x, %w
  %q = tanh %p
  %mixed = attention %q, %q, %x, scale=0.2
  %sums = cumsum %mixed, axis=1
  %y = layer_norm %sums, axis=2, epsilon=0.1
  return %y
})";

Tensors small_inputs(Random& random, int64_t batch, int64_t length) {
  return {random_tensor(random, DType::f32, {batch, length, 32}),
          random_tensor(random, DType::f32, {32, 32})};
}

int count_allocations(FunctionRef<void()> work) {
  allocations = 0;
  is_counting = true;
  work();
  is_counting = false;
  return allocations;
}

TEST(Executor, AWarmCallAllocatesOnlyItsOutputs) {
  const int for_one_tensor = count_allocations([] { Tensor::empty(DType::f32, {4}); });
  if (for_one_tensor == 0) GTEST_SKIP() << "the sanitizer has replaced malloc";
  Random random(0);
  const Program program = compile_text(small_model, {.threads = 2});
  for (const Dims& strides : {Dims{32, 1}, Dims{1, 32}}) {
    const auto inputs_of = [&](int64_t batch, int64_t length) {
      Tensors inputs = small_inputs(random, batch, length);
      inputs[1] = inputs[1].view({32, 32}, strides);
      return inputs;
    };
    Tensors outputs = program(inputs_of(4, 100));
    for (const int64_t length : {100, 1, 37}) {
      const Tensors inputs = inputs_of(3, length);
      EXPECT_EQ(count_allocations([&] { program.run(inputs, outputs); }), for_one_tensor);
    }
  }
}

TEST(Executor, ServesManyThreadsAtOnce) {
  const Program program = compile_text(small_model, {.threads = 3});
  std::atomic<int> wrong = 0;
  std::vector<std::jthread> callers;
  callers.reserve(6);
  for (int caller = 0; caller < 6; ++caller) {
    Random random(caller);
    const Tensors inputs = small_inputs(random, 1 + caller, 70 - 9L * caller);
    callers.emplace_back([&, inputs, expected = program(inputs)[0]] {
      for (int call = 0; call < 30; ++call) {
        wrong += static_cast<int>(!difference(program(inputs)[0], expected, 0).empty());
        wrong += static_cast<int>(error_of([&] { (void)program({inputs[1], inputs[0]}); }) ==
                                  "no error");
      }
    });
  }
  callers.clear();
  EXPECT_EQ(wrong, 0);
}

TEST(Executor, ImpossibleSizesAreErrors) {
  const Program program =
      compile_text("graph(%n: i64, %x: f32[]) { return broadcast %x, shape=[n, n] }");
  const auto call = [&](int64_t n) {
    return error_of([&] { (void)program({tensor_of(n, DType::i64), tensor_of(1.0, DType::f32)}); });
  };
  EXPECT_THAT(call(int64_t{1} << 40), testing::HasSubstr("overflow"));
  EXPECT_THAT(call(-1), testing::HasSubstr("it needs 0 <= n, but n is -1"));
  EXPECT_EQ(call(2), "no error");
}

TEST(Executor, OutputsCannotReplaceTheInputsThatMakeThem) {
  const Program program = compile_text("graph(%x: f32[n]) { return neg %x }");
  Tensors state = {tensor(DType::f32, {1}, {2})};
  EXPECT_THAT(error_of([&] { program.run(state, state); }), testing::HasSubstr("overlap"));
  EXPECT_THAT(values_of(program(state)[0]), testing::ElementsAre(-2));
}

TEST(ThreadPool, RunsEachTaskOnce) {
  for (int round = 0; round < 3000; ++round) {
    const int threads = 1 + round % 5;
    std::vector<std::atomic<int>> runs(round % 23);
    parallel_for(std::ssize(runs), threads,
                 [&](int64_t task, int thread) { runs[task] += thread < threads ? 1 : 100; });
    ASSERT_TRUE(std::ranges::all_of(runs, [](const auto& count) { return count == 1; })) << round;
  }
}

TEST(ThreadPool, WakesSleepingWorkers) {
  for (int round = 0; round < 3; ++round) {
    // Each task waits for the other, so this ends only if two threads take part.
    std::atomic<int> arrived = 0;
    parallel_for(2, 2, [&](int64_t /*task*/, int /*thread*/) {
      for (++arrived; arrived < 2;) std::this_thread::yield();
    });
    EXPECT_EQ(arrived, 2);
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
  }
}

TEST(ThreadPool, TakesTheTightestQuotaOfEitherKindOfControlGroup) {
  const TemporaryFolder root;
  const auto quota_with = [&](const std::string& name, std::string_view text) {
    std::filesystem::create_directories((root.path() / name).parent_path());
    write_file(root.path() / name, text);
    return cpu_quota(root.path());
  };
  EXPECT_EQ(quota_with("proc/self/cgroup", "3:cpuset:/\n2:cpu,cpuacct:/gone\n0::/a/b\n"),
            std::nullopt);
  EXPECT_EQ(quota_with("sys/fs/cgroup/a/b/cpu.max", "max 100000\n"), std::nullopt);
  EXPECT_EQ(quota_with("sys/fs/cgroup/a/cpu.max", "350000 100000\n"), 4);
  EXPECT_EQ(quota_with("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us", "100000\n"), 4);
  EXPECT_EQ(quota_with("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "-1\n"), 4);
  EXPECT_EQ(quota_with("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "5000\n"), 1);
}

TEST(Arena, LiveBuffersNeverOverlapAndDeadOnesAreReused) {
  for (int seed = 0; seed < seed_count(200); ++seed) {
    Random random(seed);
    sym::Context context;
    const Expr a = context.symbol("a");
    const Expr b = context.symbol("b");
    Plan plan;
    std::vector<Lifetime> lifetimes;
    for (BufferId id = 0; id < 40; ++id) {
      const Expr bytes = random.pick<Expr>({a, b, a * b, a * a, 1}) * random.between(1, 500);
      lifetimes.push_back({id, id, id + static_cast<size_t>(random.between(0, 4)), bytes});
      plan.buffers.push_back({.bytes = plan.sizes.slot(bytes)});
    }
    plan.arena = plan_arena(lifetimes);
    const std::array symbols = {plan.sizes.slot(a), plan.sizes.slot(b)};
    std::vector<int64_t> values = plan.sizes.blank_values();
    for (const Slot symbol : symbols) values[symbol] = random.between(0, 200);
    ASSERT_TRUE(plan.sizes.run(values));
    std::vector<int64_t> offsets(lifetimes.size());
    const int64_t total = lay_out_arena(plan, values, offsets);
    int64_t unshared = 0;
    const auto bytes_at = [&](size_t position) {
      return values[plan.buffers[plan.arena[position].buffer].bytes];
    };
    for (size_t i = 0; i < offsets.size(); ++i) {
      unshared += round_up(bytes_at(i), 64);
      ASSERT_LE(offsets[i] + bytes_at(i), total);
      for (size_t j = 0; j < i; ++j) {
        const Lifetime& x = lifetimes[plan.arena[i].buffer];
        const Lifetime& y = lifetimes[plan.arena[j].buffer];
        const bool together = x.first_step <= y.last_step && y.first_step <= x.last_step;
        ASSERT_TRUE(!together || offsets[j] + bytes_at(j) <= offsets[i]) << seed;
      }
    }
    EXPECT_LT(total, unshared);
  }
}

}  // namespace
}  // namespace supple::test

#include "base/thread_pool.h"

#include <pthread.h>
#include <sched.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <system_error>
#include <thread>
#include <utility>
#include <vector>

#include "base/memory.h"

namespace supple {
namespace {

using std::int64_t;
using std::uint32_t;

/// Long enough to span the gap between steps and between back-to-back calls.
constexpr auto spin_time = std::chrono::microseconds(500);

/// Spins until `done()` or for `spin_time`, and says which. It yields now and then, in case the
/// thread that it waits for shares its CPU.
bool spin_until(FunctionRef<bool()> done) {
  if (done()) return true;
  const auto deadline = std::chrono::steady_clock::now() + spin_time;
  do {
    for (int spin = 0; spin < 256; ++spin) {
      if (done()) return true;
#ifdef __aarch64__
      asm volatile("yield");
#else
      __builtin_ia32_pause();
#endif
    }
    sched_yield();
  } while (std::chrono::steady_clock::now() < deadline);
  return false;
}

/// The tasks of one job, as a run for each thread.
class TaskRuns {
 public:
  void deal(int64_t count, int threads, const ParallelWork& task) {
    threads_ = threads;
    task_ = &task;
    for (int thread = 0; thread < threads; ++thread) {
      runs_[thread].next.store(count * thread / threads, std::memory_order_relaxed);
      runs_[thread].end = count * (thread + 1) / threads;
    }
  }

  /// A thread that has no run does nothing.
  void work(int thread) {
    for (int offset = 0; thread < threads_ && offset < threads_; ++offset) {
      Run& run = runs_[(thread + offset) % threads_];
      while (run.next.load(std::memory_order_relaxed) < run.end) {
        const int64_t task = run.next.fetch_add(1, std::memory_order_relaxed);
        if (task < run.end) (*task_)(task, thread);
      }
    }
  }

 private:
  struct alignas(buffer_alignment) Run {
    std::atomic<int64_t> next;
    int64_t end = 0;
  };

  const ParallelWork* task_ = nullptr;
  int threads_ = 1;
  std::array<Run, max_threads> runs_;
};

class ThreadPool {
 public:
  /// Returns false, having run nothing, if another caller has the pool.
  bool try_run(int64_t count, int threads, ParallelWork task) {
    if (taken_.exchange(true, std::memory_order_acquire)) return false;
    threads = start_workers(threads);
    runs_.deal(count, threads, task);
    gate_.store(open);
    for (int thread = 1; thread < threads; ++thread) {
      ++bells_[thread].rings;
      if (bells_[thread].asleep) bells_[thread].rings.notify_one();
    }
    runs_.work(0);
    // Only workers that came in are waited for, so a sleeping or descheduled one costs nothing.
    gate_.fetch_and(~open);
    while (!spin_until([&] { return gate_.load() == 0; })) {
    }
    taken_.store(false, std::memory_order_release);
    return true;
  }

 private:
  /// The gate holds this bit while a job takes workers in, and below it how many are inside.
  static constexpr uint32_t open = 1U << 31;

  struct alignas(buffer_alignment) Bell {
    std::atomic<uint32_t> rings;
    std::atomic<bool> asleep;
  };

  /// Returns how many threads there are to use, which is fewer if the system refuses more.
  int start_workers(int threads) {
    try {
      for (; started_ < threads; ++started_) {
        std::thread([this, thread = started_] { serve(thread); }).detach();
      }
    } catch (const std::system_error&) {
      return started_;
    }
    return threads;
  }

  [[noreturn]] void serve(int thread) {
    pthread_setname_np(pthread_self(), "supple");
    Bell& bell = bells_[thread];
    for (uint32_t heard = 0;;) {
      if (!spin_until([&] { return bell.rings != heard; })) {
        bell.asleep = true;
        bell.rings.wait(heard);
        bell.asleep = false;
      }
      heard = bell.rings;
      if (!enter()) continue;
      runs_.work(thread);
      --gate_;
    }
  }

  bool enter() {
    uint32_t state = gate_.load();
    while ((state & open) != 0) {
      if (gate_.compare_exchange_weak(state, state + 1)) return true;
    }
    return false;
  }

  TaskRuns runs_;
  std::array<Bell, max_threads> bells_;
  alignas(buffer_alignment) std::atomic<uint32_t> gate_;
  // The workers never touch these, so they have a line of their own.
  alignas(buffer_alignment) int started_ = 1;
  std::atomic<bool> taken_;
};

/// Never destroyed, as its workers outlive `main`. A forked child has none of them, and starts
/// anew.
ThreadPool& pool() {
  static ThreadPool* instance = [] {
    pthread_atfork(nullptr, nullptr, [] { new (&pool()) ThreadPool(); });
    return new ThreadPool();
  }();
  return *instance;
}

thread_local int thread_limit = max_threads;
thread_local const ScopedThreadTeam* current_team = nullptr;

}  // namespace

ScopedThreadLimit::ScopedThreadLimit(int threads)
    : outer_(std::exchange(thread_limit, std::clamp(threads, 1, max_threads))) {}

ScopedThreadLimit::~ScopedThreadLimit() { thread_limit = outer_; }

ScopedThreadTeam::ScopedThreadTeam(Start start, int size)
    : start_(start), size_(size), outer_(std::exchange(current_team, this)) {}

ScopedThreadTeam::~ScopedThreadTeam() { current_team = outer_; }

bool ScopedThreadTeam::try_run(int64_t count, int threads, ParallelWork task) const {
  if (threads > size_) return false;
  struct Job {
    TaskRuns runs;
    std::thread::id caller = std::this_thread::get_id();
    std::atomic<int> arrivals = 0;
  } job;
  job.runs.deal(count, threads, task);
  const auto body = [](void* data) {
    Job& shared = *static_cast<Job*>(data);
    shared.runs.work(std::this_thread::get_id() == shared.caller ? 0 : ++shared.arrivals);
  };
  // A team of another size would have its library start or end threads.
  start_(body, &job, size_, 0);
  return true;
}

void parallel_for(int64_t count, int threads, ParallelWork task) {
  threads = static_cast<int>(std::min<int64_t>({threads, thread_limit, count}));
  if (threads > 1 && current_team != nullptr && current_team->try_run(count, threads, task)) return;
  if (threads > 1 && pool().try_run(count, threads, task)) return;
  for (int64_t number = 0; number < count; ++number) task(number, 0);
}

void parallel_try(int64_t count, int threads, FunctionRef<void(int64_t)> task) {
  std::vector<std::exception_ptr> errors(count);
  std::atomic<bool> has_failed = false;
  parallel_for(count, threads, [&](int64_t number, int /*thread*/) {
    try {
      if (!has_failed) task(number);
    } catch (...) {
      errors[number] = std::current_exception();
      has_failed = true;
    }
  });
  for (const std::exception_ptr& error : errors) {
    if (error) std::rethrow_exception(error);
  }
}

int threads_for(double work, int threads) {
  constexpr double work_per_thread = 6000;  // A few microseconds: several times a hand-over.
  return static_cast<int>(
      std::clamp<double>(work / work_per_thread, 1, std::min(threads, thread_limit)));
}

}  // namespace supple

// The process's worker threads.
#pragma once

#include <cstdint>

#include "base/function_ref.h"

namespace supple {

inline constexpr int max_threads = 256;

/// Takes a task's number, and that of the thread, which is below the thread count.
using ParallelWork = FunctionRef<void(std::int64_t task, int thread)>;

/// Runs each task below `count` once, on up to `threads` threads with the caller as thread 0.
///
/// Each thread starts on a run of neighbouring tasks, the same run in each call of the same size,
/// and then helps the others. While another caller has the workers, this one runs its tasks
/// alone. Tasks must not throw. Nothing is allocated once the workers exist.
void parallel_for(std::int64_t count, int threads, ParallelWork task);

/// The same for tasks that may throw. Once one has, no more start, and an error of theirs is
/// thrown.
void parallel_try(std::int64_t count, int threads, FunctionRef<void(std::int64_t)> task);

/// While it lives, work that this thread starts uses no more than so many threads.
class ScopedThreadLimit {
 public:
  explicit ScopedThreadLimit(int threads);
  ScopedThreadLimit(const ScopedThreadLimit&) = delete;
  ScopedThreadLimit& operator=(const ScopedThreadLimit&) = delete;
  ~ScopedThreadLimit();

 private:
  int outer_;
};

/// While it lives, work that this thread starts runs on another library's threads, and not on ours.
///
/// Each pool's idle threads spin for a while, so two pools that take turns slow each other down.
class ScopedThreadTeam {
 public:
  /// Runs `body(data)` on so many threads, this one included, and waits for all: `GOMP_parallel`.
  using Start = void (*)(void (*body)(void*), void* data, unsigned threads, unsigned flags);

  ScopedThreadTeam(Start start, int size);
  ScopedThreadTeam(const ScopedThreadTeam&) = delete;
  ScopedThreadTeam& operator=(const ScopedThreadTeam&) = delete;
  ~ScopedThreadTeam();

  /// Returns false, having run nothing, if the team is too small.
  [[nodiscard]] bool try_run(std::int64_t count, int threads, ParallelWork task) const;

 private:
  Start start_;
  int size_;
  const ScopedThreadTeam* outer_;
};

/// How many of `threads` are worth waking for `work`, counted in vector instructions.
int threads_for(double work, int threads);

}  // namespace supple

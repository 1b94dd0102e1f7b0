#include "replay.h"

#include <utility>

#include "base/thread_pool.h"
#include "interruptible.h"

namespace supple::python {
namespace {

thread_local Replay* current_replay = nullptr;

class ScopedReplay {
 public:
  explicit ScopedReplay(Replay* replay) : outer_(std::exchange(current_replay, replay)) {}
  ScopedReplay(const ScopedReplay&) = delete;
  ScopedReplay& operator=(const ScopedReplay&) = delete;
  ~ScopedReplay() { current_replay = outer_; }

 private:
  Replay* outer_;
};

}  // namespace

Replay::Replay(const nb::callable& call) {
  const ScopedReplay scope(this);
  call();
}

void Replay::repeat(FunctionRef<void()> call) {
  const ScopedReplay scope(this);
  next_answer_ = 0;
  call();
}

void Replay::run_graphs() {
  repeat([&] {
    for (const auto& [program, inputs, threads] : runs_) {
      std::optional<ScopedStream> stream;
      if (program->machine.device.is_gpu()) follow_torch(program->machine.device, stream);
      const ScopedThreadLimit limit(threads);
      std::vector<Tensor> results(program->outputs.size());
      const Interruptible work;
      program->routine->run(inputs, results, Misfit::raise);
    }
  });
}

bool Replay::is_noting() { return current_replay != nullptr && !current_replay->next_answer_; }

void Replay::note(Run run) { current_replay->runs_.push_back(std::move(run)); }

nb::object Replay::from_outside(FunctionRef<nb::object()> ask) {
  Replay* replay = current_replay;
  if (replay == nullptr) return ask();
  if (std::optional<size_t>& next = replay->next_answer_) return replay->answers_.at((*next)++);
  // What PyTorch's op does in turn is no part of the replay.
  const ScopedReplay paused(nullptr);
  return replay->answers_.emplace_back(ask());
}

}  // namespace supple::python

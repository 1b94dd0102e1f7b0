#include "runtime/loop.h"

#include <algorithm>
#include <array>

#include "base/interrupt.h"
#include "base/join_rows.h"
#include "base/thread_pool.h"
#include "runtime/bind.h"
#include "runtime/step_timer.h"
#include "supple/gpu.h"

namespace supple {
namespace {

constexpr int64_t chunk_bytes = 1 << 20;
/// With no more weights and state than these, a turn is too short for many threads to share.
constexpr int64_t max_light_weight_bytes = 1 << 20;
constexpr int64_t max_light_state_bytes = 16 << 10;

int64_t bytes_in(std::span<const Tensor> tensors) {
  int64_t bytes = 0;
  for (const Tensor& tensor : tensors) bytes += tensor.byte_count();
  return bytes;
}

}  // namespace

Tensor LoopRun::Joined::make_room(DType dtype, const Dims& shape, int64_t turns_left) {
  Tensor piece = Tensor::borrow(dtype, shape, nullptr);
  const int64_t bytes = piece.byte_count();
  if (count_ == capacity_ || shape != shape_) {
    close_chunk();
    capacity_ = std::clamp<int64_t>(chunk_bytes / std::max<int64_t>(bytes, 1), 1, turns_left);
    Dims all = shape_ = shape;
    all[0] = checked_mul(shape[0], capacity_);
    chunks_.push_back(Tensor::empty(dtype, all));
  }
  return Tensor::borrow(dtype, shape, chunks_.back().data() + count_++ * bytes);
}

void LoopRun::Joined::close_chunk() {
  if (count_ < capacity_) {
    shape_[0] *= count_;
    chunks_.back() = chunks_.back().view(shape_, chunks_.back().strides());
  }
  count_ = capacity_ = 0;
}

void LoopRun::Joined::add(Tensor piece) {
  close_chunk();
  chunks_.push_back(std::move(piece));
}

Tensor LoopRun::Joined::whole() {
  close_chunk();
  return join_rows(chunks_);
}

LoopRun::LoopRun(const action::Loop& loop, std::span<const Tensor> inputs, size_t output_count)
    : loop_(loop), results_(1 + output_count), count_(integer_in(inputs[loop.symbol_count])) {
  const std::span<const Tensor> passed = inputs.first(inputs.size() - loop.joined_count);
  arguments_.assign(passed.begin(), passed.end());
  // The iteration takes the count's place, and the carried values follow it.
  arguments_[loop.symbol_count] = Tensor::borrow(DType::i64, {}, &iteration_);
  for (const Tensor& head : inputs.last(loop.joined_count))
    joined_.emplace_back(to_device(head, {}));
}

std::span<Tensor> LoopRun::carried() {
  return std::span(arguments_)
      .subspan(loop_.symbol_count + 1, results_.size() - 1 - joined_.size());
}

const Executor* LoopRun::choose_plan() const {
  if (is_over() || !loop_.body->stages.empty()) return nullptr;
  const Executor* plan = loop_.body->blocks[0]->plan_for(arguments_);
  const bool suits =
      plan != nullptr && !plan->plan().target.is_gpu() && plan->plan().growths.empty();
  return suits ? plan : nullptr;
}

void LoopRun::take_turns(const Executor& plan, const std::atomic<bool>& must_stop) {
  const std::vector<Port>& ports = plan.plan().outputs;
  const std::span<Tensor> state = carried();
  const size_t first_piece = 1 + state.size();
  Executor::Run call(plan);
  for (int64_t turn = 0; !is_over() && !must_stop && call.bind(arguments_, Misfit::decline);
       ++turn) {
    check_interrupt();
    // A turn writes over the state of the turn before last, once that is memory of our own.
    for (size_t i = 0; i < first_piece; ++i) {
      if (const Dims shape = call.output_shape(i); turn < 2 || results_[i].shape() != shape)
        results_[i] = Tensor::empty(ports[i].info.dtype, shape);
    }
    for (size_t i = first_piece; i < results_.size(); ++i) {
      results_[i] = joined_[i - first_piece].make_room(ports[i].info.dtype, call.output_shape(i),
                                                       count_ - iteration_);
    }
    call.run_into(arguments_, results_);
    std::ranges::swap_ranges(state, std::span(results_).subspan(1));
    has_stopped_ = integer_in(results_[0]) == 0;
    ++iteration_;
  }
}

void LoopRun::take_turn() {
  check_interrupt();
  loop_.body->run(arguments_, results_, Misfit::raise);
  const std::span<Tensor> state = carried();
  std::ranges::move(std::span(results_).subspan(1, state.size()), state.begin());
  for (size_t i = 0; i < joined_.size(); ++i)
    joined_[i].add(to_device(results_[1 + state.size() + i], {}));
  has_stopped_ = integer_in(results_[0]) == 0;
  ++iteration_;
}

void LoopRun::finish(std::span<Tensor> outputs) {
  while (!is_over()) {
    // A single turn has no memory to use again.
    if (const Executor* plan = count_ > 1 ? choose_plan() : nullptr) take_turns(*plan, false);
    if (!is_over()) take_turn();
  }
  std::ranges::transform(joined_, std::ranges::move(carried(), outputs.begin()).out,
                         &Joined::whole);
}

bool LoopRun::is_light(const Executor& plan) {
  return bytes_in(plan.plan().constants) <= max_light_weight_bytes &&
         bytes_in(carried()) <= max_light_state_bytes;
}

void LoopRun::start_side_by_side(LoopRun& first, LoopRun& second) {
  // Only the caller's thread hears of an interrupt, so a loop that may never end stays on it.
  constexpr int64_t max_turns = 1 << 20;
  if (first.count_ != second.count_ || first.count_ > max_turns) return;
  const std::array loops = {&first, &second};
  const std::array plans = {first.choose_plan(), second.choose_plan()};
  // A timer sees only its own thread.
  if (plans[0] == nullptr || plans[1] == nullptr || StepTimer::current() != nullptr) return;
  const int threads = plans[0]->threads();
  if (threads > 2 && !(first.is_light(*plans[0]) && second.is_light(*plans[1]))) return;
  std::atomic<bool> has_failed = false;
  parallel_try(2, threads, [&](int64_t i) {
    try {
      loops[i]->take_turns(*plans[i], has_failed);
    } catch (...) {
      has_failed = true;
      throw;
    }
  });
}

}  // namespace supple

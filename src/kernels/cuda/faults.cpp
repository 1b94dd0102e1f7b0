#include "kernels/cuda/faults.h"

namespace supple::cuda {

struct FaultWatch::Mailbox {
  Mailbox() {
    driver().cuMemHostAlloc(reinterpret_cast<void**>(&fault), sizeof(Fault),
                            CU_MEMHOSTALLOC_DEVICEMAP);
    driver().cuMemHostGetDevicePointer_v2(&on_gpu, fault, 0);
    driver().cuEventCreate(&event, CU_EVENT_DISABLE_TIMING);
  }

  Fault* fault = nullptr;
  void* on_gpu = nullptr;
  Handle event = nullptr;  ///< Follows the last kernel that could write.
  std::vector<const KernelFailure*> sites;
};

/// Pinned memory is slow to get, so mailboxes are kept for later calls.
struct FaultWatch::Spares {
  std::mutex mutex;
  std::vector<std::unique_ptr<Mailbox>> idle;
};

FaultWatch::FaultWatch(const Queue& queue) : queue_(queue) {}

FaultWatch::~FaultWatch() {
  if (!mailbox_) return;
  if (!mailbox_->sites.empty()) driver().cuEventSynchronize.unchecked(mailbox_->event);
  Spares& spares = state_of<Spares>(queue_.gpu());
  const std::lock_guard lock(spares.mutex);
  spares.idle.push_back(std::move(mailbox_));
}

void FaultWatch::watch(std::span<const KernelFailure> failures,
                       FunctionRef<void(void* fault, int64_t site)> launch) {
  if (failures.empty() || (!mailbox_ && is_capturing())) return launch(nullptr, 0);
  if (!mailbox_) {
    Spares& spares = state_of<Spares>(queue_.gpu());
    const std::lock_guard lock(spares.mutex);
    if (spares.idle.empty()) spares.idle.push_back(std::make_unique<Mailbox>());
    mailbox_ = std::move(spares.idle.back());
    spares.idle.pop_back();
    mailbox_->sites.clear();
    *mailbox_->fault = {};
  }
  launch(mailbox_->on_gpu, std::ssize(mailbox_->sites));
  for (const KernelFailure& failure : failures) mailbox_->sites.push_back(&failure);
  driver().cuEventRecord(mailbox_->event, queue_.stream());
}

void FaultWatch::throw_if_failed(std::span<const int64_t> values) {
  if (!mailbox_) return;
  driver().cuEventSynchronize(mailbox_->event);
  const Fault fault = *mailbox_->fault;
  if (fault.site != 0) throw_failure(*mailbox_->sites.at(fault.site - 1), fault.value, values);
  mailbox_->sites.clear();
}

}  // namespace supple::cuda

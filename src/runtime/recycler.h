// Keeping the memory of large results that have been dropped, for the next ones.
//
// A training step makes and drops all its gradients and saved tensors. malloc would give their
// pages back to the system, and faulting them in again takes a fifth of the step.
#pragma once

#include <atomic>
#include <deque>
#include <memory>
#include <mutex>

#include "supple/tensor.h"

namespace supple {

/// What it has lent and what it keeps never add up to more than it has lent at one time. What it
/// keeps is freed when it ends, and its results may outlive it.
class Recycler : public std::enable_shared_from_this<Recycler> {
 public:
  /// While it lives, the plans that this thread runs take their results from the recycler.
  class Scope {
   public:
    explicit Scope(Recycler& recycler);
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    ~Scope();

   private:
    Recycler* outer_;
  };

  /// `Tensor::empty`, from the recycler of this thread's scope if there is one.
  static Tensor empty(DType dtype, const Dims& shape);

  /// Frees what it keeps, and forgets how much it has needed.
  void release();
  [[nodiscard]] std::int64_t kept_bytes() const { return kept_bytes_; }

 private:
  struct Block {
    std::shared_ptr<std::byte> memory;
    std::int64_t bytes = 0;
  };

  std::shared_ptr<std::byte> lend(std::int64_t bytes);
  /// Null if no block has this size, which makes room for a new one.
  std::shared_ptr<std::byte> take_kept(std::int64_t bytes);
  void take_back(Block block);

  /// Nobody waits for it, since a child process could inherit it while another thread holds it.
  std::mutex mutex_;
  std::deque<Block> kept_;  ///< The oldest first.
  std::atomic<std::int64_t> kept_bytes_ = 0;
  std::atomic<std::int64_t> lent_bytes_ = 0;
  std::int64_t most_lent_bytes_ = 0;
};

}  // namespace supple

#include "runtime/recycler.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "base/memory.h"

namespace supple {
namespace {

/// malloc keeps smaller blocks well enough.
constexpr int64_t min_recycled_bytes = 64 << 10;

thread_local Recycler* current_recycler = nullptr;

/// One of eight sizes between two powers of two, so that calls of nearly one shape share blocks.
int64_t block_size_for(int64_t bytes) {
  const auto step = static_cast<int64_t>(std::bit_floor(static_cast<std::uint64_t>(bytes)) / 8);
  return checked_add(bytes, step - 1) & -step;
}

}  // namespace

Recycler::Scope::Scope(Recycler& recycler) : outer_(std::exchange(current_recycler, &recycler)) {}

Recycler::Scope::~Scope() { current_recycler = outer_; }

Tensor Recycler::empty(DType dtype, const Dims& shape) {
  if (current_recycler == nullptr) return Tensor::empty(dtype, shape);
  const int64_t bytes = Tensor::borrow(dtype, shape, nullptr).byte_count();
  if (bytes < min_recycled_bytes) return Tensor::empty(dtype, shape);
  const std::shared_ptr<std::byte> memory = current_recycler->lend(block_size_for(bytes));
  return Tensor::borrow(dtype, shape, memory.get(), memory);
}

void Recycler::release() {
  const std::unique_lock lock(mutex_, std::try_to_lock);
  if (!lock) return;
  kept_.clear();
  kept_bytes_ = most_lent_bytes_ = 0;
}

std::shared_ptr<std::byte> Recycler::lend(int64_t bytes) {
  Block block{take_kept(bytes), bytes};
  if (!block.memory) block.memory = allocate(bytes);
  lent_bytes_ += bytes;
  std::byte* const start = block.memory.get();
  return {start, [block = std::move(block), lender = weak_from_this()](std::byte*) mutable {
            if (const auto recycler = lender.lock()) recycler->take_back(std::move(block));
          }};
}

std::shared_ptr<std::byte> Recycler::take_kept(int64_t bytes) {
  const std::unique_lock lock(mutex_, std::try_to_lock);
  if (!lock) return nullptr;
  // The latest is the likeliest to be in the cache.
  const auto found = std::ranges::find(kept_.rbegin(), kept_.rend(), bytes, &Block::bytes);
  if (found != kept_.rend()) {
    std::shared_ptr<std::byte> memory = std::move(found->memory);
    kept_.erase(found.base() - 1);
    kept_bytes_ -= bytes;
    return memory;
  }
  const int64_t lent = checked_add(lent_bytes_, bytes);
  most_lent_bytes_ = std::max(most_lent_bytes_, lent);
  for (; kept_bytes_ > most_lent_bytes_ - lent; kept_.pop_front())
    kept_bytes_ -= kept_.front().bytes;
  return nullptr;
}

void Recycler::take_back(Block block) {
  lent_bytes_ -= block.bytes;
  const std::unique_lock lock(mutex_, std::try_to_lock);
  if (!lock) return;
  kept_bytes_ += block.bytes;
  kept_.push_back(std::move(block));
}

}  // namespace supple

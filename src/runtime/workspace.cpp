#include "runtime/workspace.h"

#include <array>
#include <atomic>

#include "base/memory.h"
#include "base/thread_pool.h"

namespace supple {
namespace {

/// It has no lock, which a child process could inherit while another thread holds it.
std::array<std::atomic<Workspace::Block*>, max_threads> idle_blocks;

void keep_idle(std::unique_ptr<Workspace::Block> block) {
  for (std::atomic<Workspace::Block*>& place : idle_blocks) {
    Workspace::Block* none = nullptr;
    if (place.compare_exchange_strong(none, block.get())) return static_cast<void>(block.release());
  }
}

}  // namespace

Workspace::Workspace(int64_t bytes, const void* user) {
  if (bytes == 0) return;
  for (auto place = idle_blocks.begin(); !block_ && place != idle_blocks.end(); ++place) {
    if (place->load(std::memory_order_relaxed) != nullptr) block_.reset(place->exchange(nullptr));
  }
  if (block_ && block_->capacity >= bytes) return;
  block_.reset();
  // Pages cost nothing until touched, and the slack spares a growing stream of shapes.
  const int64_t capacity = checked_add(bytes, bytes / 4);
  block_ = std::make_unique<Block>(Block{allocate_pages(capacity), capacity, user});
}

Workspace::~Workspace() {
  if (block_) keep_idle(std::move(block_));
}

void Workspace::release(const void* user) {
  for (std::atomic<Block*>& place : idle_blocks) {
    if (place.load(std::memory_order_relaxed) == nullptr) continue;
    std::unique_ptr<Block> block(place.exchange(nullptr));
    if (block && user != nullptr && block->user != user) keep_idle(std::move(block));
  }
}

}  // namespace supple

// The memory in which calls work. All the plans of a process share it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

namespace supple {

/// Borrows an idle block for one call, and replaces it with a larger one if need be. So there is
/// one block for each call that has run at the same time as others, and a warm call allocates none.
class Workspace {
 public:
  /// `user` stands for the plan.
  Workspace(std::int64_t bytes, const void* user);
  Workspace(const Workspace&) = delete;
  Workspace& operator=(const Workspace&) = delete;
  ~Workspace();

  [[nodiscard]] std::byte* data() const { return block_ ? block_->memory.get() : nullptr; }

  /// Frees the idle blocks that last grew for `user`, or with null all of them.
  static void release(const void* user = nullptr);

  struct Block {
    std::shared_ptr<std::byte> memory;
    std::int64_t capacity = 0;
    const void* user = nullptr;
  };

 private:
  std::unique_ptr<Block> block_;
};

}  // namespace supple

// Aligned allocation. Failure is an `Error` that gives the size.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

#include "base/integers.h"

namespace supple {

/// One cache line, which is also the widest vector.
inline constexpr std::int64_t buffer_alignment = 64;

/// `bytes` rounded up to a multiple of the alignment.
inline std::int64_t aligned_size(std::int64_t bytes) {
  return checked_add(bytes, buffer_alignment - 1) & -buffer_alignment;
}

/// Heap memory, for blocks that come and go.
std::shared_ptr<std::byte> allocate(std::int64_t bytes);

/// Gives the system the heap's free pages, which malloc would otherwise keep.
void release_free_heap();

/// Memory straight from the system, on huge pages where it is large enough, for long-lived blocks
/// that kernels stream through: weights and arenas.
std::shared_ptr<std::byte> allocate_pages(std::int64_t bytes);

/// Some bytes of such a block. Their pages go back to the system when their last user ends, even if
/// other parts keep the block.
std::shared_ptr<std::byte> part_of_pages(std::shared_ptr<std::byte> block, std::int64_t offset,
                                         std::int64_t bytes);

}  // namespace supple

// Memory with room to spare along one axis, so that a cache grows without being copied.
//
// A call leaves its inputs alone, and gives results with no gaps, unless the caller gives an input
// up. A result that joins more rows to that input then lies in a room, and if the input does too,
// in the same one.
#pragma once

#include "supple/tensor.h"

namespace supple {

/// The same tensor, as one that the next call may extend. Its own elements are never changed.
/// `holders` is how many references to its owner the caller accounts for. If there are more,
/// another tensor may lie in the spare rows, so this one will be copied.
Tensor given_up(const Tensor& tensor, long holders = 1);

/// Whether the tensor has been given up, or extends one that was.
bool is_in_room(const Tensor& tensor);

/// The bytes of the room that it lies in. They are none if it was never extended.
std::span<const std::byte> room_of(const Tensor& tensor);

/// A tensor of `shape`, which is at least as long along `axis` as the given-up `head`. If it
/// starts where `head` does, it has its rows already.
Tensor extend(const Tensor& head, size_t axis, const Dims& shape);

/// How many rows along `axis` the strides of a dense or an extended tensor leave room for.
std::int64_t capacity_of(const Tensor& tensor, size_t axis);

/// Copies `head` to the first rows of `whole`, which is dense or extended.
void copy_head(const Tensor& head, const Tensor& whole, size_t axis, int threads);

}  // namespace supple

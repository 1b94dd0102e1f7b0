#include "runtime/room.h"

#include <algorithm>
#include <atomic>
#include <cstdlib>

#include "base/integers.h"
#include "base/memory.h"
#include "base/thread_pool.h"

namespace supple {
namespace {

/// A room is longer than its tensor by a share of that and by some rows. So each row is copied a
/// few times in all, however long the tensor grows.
constexpr int64_t spare_share = 4;
constexpr int64_t spare_rows = 64;

/// It is the deleter of a tensor's owner, which is how it is found from the tensor.
struct Room {
  /// A weak pointer keeps the deleter, so that lets go of the memory itself.
  void operator()(const void* /*data*/) { whole = {}; }

  Tensor whole;
  size_t axis = max_rank;  ///< This is none, and then `whole` only keeps the memory alive.
  bool is_open = false;    ///< Whether no tensor needs the rows after the one that was given up.
};

Room* room_in(const Tensor& tensor) { return std::get_deleter<Room>(tensor.owner()); }

Tensor placed_in(Room room, const Dims& shape) {
  const Tensor whole = room.whole;
  return Tensor::borrow(whole.dtype(), shape, whole.data(), {whole.data(), std::move(room)},
                        whole.device())
      .view(shape, whole.strides());
}

/// The spare rows are zeros, since saving a view may save all of the memory around it.
Tensor zeroed(DType dtype, const Dims& shape) {
  const int64_t bytes = Tensor::borrow(dtype, shape, nullptr).byte_count();
  const std::shared_ptr<void> block(std::calloc(checked_add(bytes, buffer_alignment), 1),
                                    std::free);
  if (!block) fail("cannot allocate {} bytes", bytes);
  const int64_t gap = modulo(-reinterpret_cast<std::intptr_t>(block.get()), buffer_alignment);
  return Tensor::borrow(dtype, shape, static_cast<std::byte*>(block.get()) + gap, block);
}

/// Whether `head` is a run of the room's rows, and there are `length` rows from its start on.
bool can_grow(const Room& room, const Tensor& head, size_t axis, int64_t length) {
  const Tensor& whole = room.whole;
  if (room.axis != axis || head.dtype() != whole.dtype() || head.rank() != whole.rank())
    return false;
  for (size_t i = 0; i < head.rank(); ++i) {
    if ((i != axis && head.shape()[i] != whole.shape()[i]) ||
        (head.shape()[i] > 1 && head.strides()[i] != whole.strides()[i]))
      return false;
  }
  const auto [first, rest] =
      std::div(head.data() - whole.data(), whole.strides()[axis] * size_of(whole.dtype()));
  return rest == 0 && first >= 0 && first + length <= whole.shape()[axis];
}

}  // namespace

Tensor given_up(const Tensor& tensor, long holders) {
  Room* room = room_in(tensor);
  if (room == nullptr) return placed_in({tensor}, tensor.shape());
  std::atomic_ref(room->is_open) = tensor.owner().use_count() <= holders;
  return tensor;
}

bool is_in_room(const Tensor& tensor) { return room_in(tensor) != nullptr; }

std::span<const std::byte> room_of(const Tensor& tensor) {
  const Room* room = room_in(tensor);
  if (room == nullptr || room->axis == max_rank) return {};
  return {room->whole.data(), static_cast<size_t>(room->whole.byte_count())};
}

Tensor extend(const Tensor& head, size_t axis, const Dims& shape) {
  Room& room = *room_in(head);
  if (std::atomic_ref(room.is_open).exchange(false) && can_grow(room, head, axis, shape[axis]))
    return head.view(shape, room.whole.strides());
  Dims longer = shape;
  longer[axis] = checked_add(shape[axis], shape[axis] / spare_share + spare_rows);
  return placed_in({zeroed(head.dtype(), longer), axis}, shape);
}

int64_t capacity_of(const Tensor& tensor, size_t axis) {
  return axis == 0 ? tensor.shape()[0] : tensor.strides()[axis - 1] / tensor.strides()[axis];
}

void copy_head(const Tensor& head, const Tensor& whole, size_t axis, int threads) {
  if (head.element_count() == 0) return;
  const Dims shape(std::span(head.shape()).subspan(axis));
  const Dims strides(std::span(head.strides()).subspan(axis));
  const int64_t runs = head.element_count() / head.view(shape, strides).element_count();
  const int64_t run_bytes = axis == 0 ? 0 : whole.strides()[axis - 1] * size_of(whole.dtype());
  const double work = static_cast<double>(head.byte_count()) / 16;
  parallel_for(runs, threads_for(work, threads), [&](int64_t run, int /*thread*/) {
    int64_t offset = 0;
    int64_t rest = run;
    for (size_t i = axis; i-- > 0; rest /= head.shape()[i])
      offset += rest % head.shape()[i] * head.strides()[i];
    Tensor::borrow(head.dtype(), shape, head.data())
        .view(shape, strides, offset)
        .copy_to(whole.data() + run * run_bytes);
  });
}

}  // namespace supple

#include "torch_rooms.h"

#include <map>

#include "runtime/room.h"
#include "torch_internals.h"

namespace supple::python {
namespace {

struct KnownRoom {
  const std::byte* end = nullptr;
  std::weak_ptr<const void> owner;
};

/// By where each starts, the last first. Never destroyed, as a thread may be in a call at exit.
using KnownRooms = std::map<const std::byte*, KnownRoom, std::greater<>>;

KnownRooms& known_rooms() {
  static KnownRooms& rooms = *new KnownRooms();
  return rooms;
}

/// Null if the address lies in no room.
std::shared_ptr<const void> room_around(const std::byte* address) {
  KnownRooms& rooms = known_rooms();
  for (auto found = rooms.lower_bound(address); found != rooms.end(); found = rooms.erase(found)) {
    if (std::shared_ptr<const void> owner = found->second.owner.lock())
      return std::less()(address, found->second.end) ? owner : nullptr;
  }
  return nullptr;
}

}  // namespace

Tensor given_up_if_unshared(const CallInput& input, const Tensor& seen) {
  constexpr Py_ssize_t container_and_call = 2;
  if (Py_REFCNT(input.object.ptr()) != container_and_call || !is_plain_tensor(input.object) ||
      !has_memory_to_itself(input.object))
    return seen;
  const Tensor owned = Tensor::borrow(seen.dtype(), {}, seen.data(), room_around(seen.data()))
                           .view(seen.shape(), seen.strides());
  constexpr long storage_and_owned = 2;
  return given_up(owned, storage_and_owned);
}

void remember_room(const Tensor& result) {
  const std::span<const std::byte> room = room_of(result);
  if (room.empty()) return;
  static size_t size_after_sweep = 0;
  KnownRooms& rooms = known_rooms();
  if (rooms.size() >= 2 * size_after_sweep) {
    std::erase_if(rooms, [](const auto& entry) { return entry.second.owner.expired(); });
    size_after_sweep = rooms.size() + 1;
  }
  rooms[room.data()] = {room.data() + room.size(), result.owner()};
}

}  // namespace supple::python

#include "torch_internals.h"

#include <dlfcn.h>
#include <nanobind/stl/array.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <cstring>
#include <map>
#include <tuple>

namespace supple::python {
namespace {

using Word = std::uint64_t;

// Places in PyTorch's objects, in words. `supple._torch.internals` tests them.
constexpr size_t impl_in_tensor = 2;
constexpr size_t storage_in_impl = 2;
constexpr size_t counter_in_impl = 5;
constexpr size_t version_in_counter = 2;
constexpr size_t data_in_storage = 2;

const Word* follow(const void* object, size_t place) {
  return static_cast<const Word* const*>(object)[place];
}

Word* storage_in(nb::handle tensor) {
  return const_cast<Word*>(follow(follow(tensor.ptr(), impl_in_tensor), storage_in_impl));
}

/// How many references there are to a tensor's header and its storage, and for a view to its base's
/// header and Python object.
using Holders = std::array<std::int64_t, 4>;

Holders holders_of(nb::handle tensor) {
  const auto count = [](const Word* object) { return static_cast<std::uint32_t>(object[1]); };
  Holders holders = {count(follow(tensor.ptr(), impl_in_tensor)), count(storage_in(tensor))};
  if (holders[1] == 1) return holders;
  if (const nb::object base = tensor.attr("_base"); !base.is_none()) {
    holders[2] = count(follow(base.ptr(), impl_in_tensor));
    holders[3] = Py_REFCNT(base.ptr());
  }
  return holders;
}

/// Calls an object's virtual destructor that also frees it, the second of its virtual functions.
struct DeleteVirtually {
  void operator()(void* object) const { (*static_cast<void (***)(void*)>(object))[1](object); }
};

/// The only reference to a new storage, laid out and returned as a `c10::intrusive_ptr` is.
using NewStorage = std::unique_ptr<void, DeleteVirtually>;

struct ShortCuts {
  ShortCuts() {
    const nb::module_ probe = nb::module_::import_("supple._torch.internals");
    const nb::object place = probe.attr("find_dispatch_keys")(
        impl_in_tensor, storage_in_impl, counter_in_impl, version_in_counter, data_in_storage);
    keys_in_impl = place.is_none() ? 0 : nb::cast<size_t>(place);
    if (keys_in_impl != 0) {
      lone_holders = nb::cast<std::vector<Holders>>(
          probe.attr("find_lone_holders")(nb::cpp_function(holders_of)));
    }
    // A C++ function's symbol spells out its parameters, so one that is found can be called.
    void* library =
        dlopen(nb::cast<std::string>(probe.attr("LIBRARY")).c_str(), RTLD_LAZY | RTLD_NOLOAD);
    if (library == nullptr) return;
    const auto find = [&]<class Function>(Function*& function, const char* symbol) {
      function = reinterpret_cast<Function*>(dlsym(library, symbol));
      return function != nullptr;
    };
    has_modes =
        find(is_grad_enabled, "_ZN3c108GradMode10is_enabledEv") &&
        find(has_function_mode, "_ZN2at4impl27torch_function_mode_enabledEv") &&
        find(has_dispatch_mode, "_ZN3c104impl21dispatch_mode_enabledEv") &&
        find(jit_trace, "_ZN5torch3jit6tracer15getTracingStateEv") &&
        find(default_dtype, "_ZN3c1031get_default_dtype_as_scalartypeEv") &&
        find(is_autocast_enabled, "_ZN2at8autocast19is_autocast_enabledEN3c1010DeviceTypeE");
    find(thread_count, "_ZN2at15get_num_threadsEv");
    if (keys_in_impl == 0) return;
    has_marks = find(lazy_clone, "_ZN3c104impl3cow18lazy_clone_storageERNS_11StorageImplE") &&
                find(is_cow, "_ZN3c104impl3cow15is_cow_data_ptrERKNS_7DataPtrE") &&
                nb::cast<bool>(probe.attr("marks_work")(
                    nb::cpp_function([this](nb::handle tensor) { return mark(tensor); }),
                    nb::cpp_function([this](nb::handle tensor) { return is_marked(tensor); })));
    if (const void* (*cpu_allocator)() = nullptr;
        find(cpu_allocator, "_ZN3c1015GetCPUAllocatorEv")) {
      resizing = nb::cast<decltype(resizing)>(
          probe.attr("find_resizing")(reinterpret_cast<std::uintptr_t>(cpu_allocator())));
    }
  }

  [[nodiscard]] bool is_marked(nb::handle tensor) const {
    const Word* storage = storage_in(tensor);
    return storage != nullptr && is_cow(storage + data_in_storage);
  }

  [[nodiscard]] bool mark(nb::handle tensor) const {
    lazy_clone(storage_in(tensor));  // The clone goes at once, and the mark stays.
    return is_marked(tensor);
  }

  size_t keys_in_impl = 0;            ///< 0 if the objects are not laid out as we expect.
  std::vector<Holders> lone_holders;  ///< Of tensors that have their memory to themselves.
  bool has_modes = false;
  bool (*is_grad_enabled)() = nullptr;
  bool (*has_function_mode)() = nullptr;
  bool (*has_dispatch_mode)() = nullptr;
  const void* const* (*jit_trace)() = nullptr;  ///< Gives a reference to a shared pointer.
  std::int8_t (*default_dtype)() = nullptr;
  bool (*is_autocast_enabled)(std::int8_t device) = nullptr;
  int (*thread_count)() = nullptr;
  bool has_marks = false;
  NewStorage (*lazy_clone)(void* storage) = nullptr;
  bool (*is_cow)(const void* data_pointer) = nullptr;
  /// In a storage: the byte that says if it may be resized, and the word that has its allocator.
  std::optional<std::tuple<size_t, size_t>> resizing;
};

const ShortCuts& short_cuts() {
  // Not a guarded static: importing may release the GIL, and two threads would then deadlock.
  static const ShortCuts* found = nullptr;
  if (found == nullptr) found = new ShortCuts();
  return *found;
}

/// Calls `visit(position, word)` on the words of a snapshot. Returns false if there is no short
/// cut.
bool visit_snapshot(nb::handle tensor, auto visit) {
  const size_t last = short_cuts().keys_in_impl;
  if (last == 0 || last >= std::tuple_size_v<TensorSnapshot>) return false;
  const Word* impl = follow(tensor.ptr(), impl_in_tensor);
  const Word* counter = follow(impl, counter_in_impl);
  const Word* storage = follow(impl, storage_in_impl);
  if (storage == nullptr) return false;
  // These two take the places of the header's vtable and its count of references.
  visit(0, counter == nullptr ? 0 : static_cast<std::uint32_t>(counter[version_in_counter]));
  visit(1, storage[data_in_storage]);
  for (size_t position = 2; position <= last; ++position) visit(position, impl[position]);
  return true;
}

}  // namespace

bool take_snapshot(nb::handle tensor, TensorSnapshot& snapshot) {
  return visit_snapshot(tensor, [&](size_t position, Word word) { snapshot[position] = word; });
}

bool matches_snapshot(nb::handle tensor, const TensorSnapshot& snapshot) {
  Word differences = 0;
  const auto compare = [&](size_t position, Word word) {
    differences |= snapshot[position] ^ word;
  };
  return visit_snapshot(tensor, compare) && differences == 0;
}

bool can_mark() { return short_cuts().has_marks; }

const void* storage_of(nb::handle tensor) { return storage_in(tensor); }

bool mark(nb::handle tensor) { return can_mark() && short_cuts().mark(tensor); }

bool is_marked(nb::handle tensor) { return can_mark() && short_cuts().is_marked(tensor); }

bool has_memory_to_itself(nb::handle tensor) {
  const std::vector<Holders>& lone = short_cuts().lone_holders;
  return !lone.empty() && std::ranges::count(lone, holders_of(tensor)) > 0;
}

bool allow_resizing(nb::handle tensor, Device device) {
  const auto& resizing = short_cuts().resizing;
  if (!resizing) return false;
  const auto [flag_byte, allocator_word] = *resizing;
  static std::map<int, Word> allocators;
  const int ordinal = device.is_gpu() ? device.ordinal : -1;
  if (!allocators.contains(ordinal)) {
    const nb::object own =
        nb::module_::import_("supple._torch.internals").attr("allocate_on")(to_string(device));
    allocators[ordinal] = storage_in(own)[allocator_word];
  }
  Word* storage = storage_in(tensor);
  storage[allocator_word] = allocators[ordinal];
  reinterpret_cast<bool*>(storage)[flag_byte] = storage[allocator_word] != 0;
  return true;
}

std::optional<Word> dispatch_keys(nb::handle tensor) {
  const size_t place = short_cuts().keys_in_impl;
  return place == 0 ? std::nullopt : std::optional(follow(tensor.ptr(), impl_in_tensor)[place]);
}

std::optional<int> quick_thread_count() {
  const auto count = short_cuts().thread_count;
  return count == nullptr ? std::nullopt : std::optional(count());
}

std::optional<int> mode_key() {
  constexpr std::int8_t cpu = 0;
  constexpr std::int8_t cuda = 1;
  const ShortCuts& torch = short_cuts();
  if (!torch.has_modes || torch.is_autocast_enabled(cpu) || torch.is_autocast_enabled(cuda) ||
      torch.has_function_mode() || torch.has_dispatch_mode() || *torch.jit_trace() != nullptr)
    return std::nullopt;
  return 2 * torch.default_dtype() + (torch.is_grad_enabled() ? 1 : 0);
}

}  // namespace supple::python

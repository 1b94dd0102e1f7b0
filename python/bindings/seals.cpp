#include "seals.h"

#include <unordered_map>

#include "torch_internals.h"
#include "torch_tensors.h"

namespace supple::python {
namespace {

/// The latest of each storage. Never destroyed, as seals may outlive `main`.
std::unordered_map<const void*, std::weak_ptr<Seal>>& latest_seals() {
  static auto* seals = new std::unordered_map<const void*, std::weak_ptr<Seal>>();
  return *seals;
}

std::shared_ptr<Seal> latest_seal(const void* storage) {
  const auto found = latest_seals().find(storage);
  return found == latest_seals().end() ? nullptr : found->second.lock();
}

std::shared_ptr<Seal> make_seal(nb::handle tensor) {
  if (std::shared_ptr<Seal> intact = seal_on(tensor)) return intact;
  const auto seal = std::make_shared<Seal>(tensor);
  latest_seals()[storage_of(tensor)] = seal;
  return mark(tensor) ? seal : nullptr;
}

}  // namespace

Seal::Seal(nb::handle tensor)
    : storage_(tensor.attr("untyped_storage")()), address_(storage_of(tensor)) {
  if (const std::shared_ptr<Seal> older = latest_seal(address_)) older->is_replaced_ = true;
}

Seal::~Seal() {
  if (!is_replaced_) latest_seals().erase(address_);
}

bool Seal::is_intact(nb::handle tensor) const { return !is_replaced_ && is_marked(tensor); }

std::shared_ptr<Seal> seal_on(nb::handle tensor) {
  return is_marked(tensor) ? latest_seal(storage_of(tensor)) : nullptr;
}

std::vector<std::shared_ptr<Seal>> seal_all(std::span<const nb::handle> tensors, bool may_search) {
  std::vector<std::shared_ptr<Seal>> seals(tensors.size());
  std::vector<size_t> places;
  nb::list unsealed;
  for (size_t i = 0; can_mark() && i < tensors.size(); ++i) {
    DLTensor view{};
    if (!look_at(tensors[i], view) || device_of(view).is_gpu()) continue;
    seals[i] = seal_on(tensors[i]);
    if (seals[i]) continue;
    places.push_back(i);
    unsealed.append(tensors[i]);
  }
  if (places.empty()) return seals;
  const nb::object are_ready =
      nb::module_::import_("supple._torch.weights").attr("prepare_to_mark")(unsealed, may_search);
  for (size_t i = 0; i < places.size(); ++i) {
    if (nb::cast<bool>(are_ready[i])) seals[places[i]] = make_seal(tensors[places[i]]);
  }
  return seals;
}

}  // namespace supple::python

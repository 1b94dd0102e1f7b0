// Knowing that nothing has written to a tensor's memory, without reading it.
//
// A seal rests on PyTorch's copy-on-write mark, which any request for a writable pointer clears. A
// storage has one mark and may have several watchers, so a mark that is set again gets a new seal,
// and the old one stays broken. All of this needs the GIL.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "arrays.h"

namespace supple::python {

class Seal {
 public:
  /// Takes the place of any other seal on the tensor's storage.
  explicit Seal(nb::handle tensor);
  Seal(const Seal&) = delete;
  Seal& operator=(const Seal&) = delete;
  ~Seal();

  /// Whether nothing has written to the storage, which must be that of `tensor`.
  [[nodiscard]] bool is_intact(nb::handle tensor) const;

 private:
  nb::object storage_;  ///< Held so that no other comes to have its address.
  const void* address_;
  bool is_replaced_ = false;
};

/// The intact seal on a plain tensor's storage; null if it has none.
std::shared_ptr<Seal> seal_on(nb::handle tensor);

/// A seal for each tensor, or null if its memory could be written behind the mark, as through a
/// NumPy array. Where a storage has other tensors on it, only a slow search tells; without
/// `may_search` it gets no seal. A tensor from a mapped checkpoint is moved to other memory.
std::vector<std::shared_ptr<Seal>> seal_all(std::span<const nb::handle> tensors, bool may_search);

}  // namespace supple::python

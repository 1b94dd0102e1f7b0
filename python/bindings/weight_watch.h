// Noticing that a weight which was compiled in as a constant has changed.
//
// A weight whose seal is intact costs a few loads on each call. Any other constant is read, and its
// digest decides, so a seal that was broken with no write costs no packing.
#pragma once

#include "seals.h"
#include "torch_internals.h"
#include "torch_tensors.h"

namespace supple::python {

/// Equal for tensors that lie in the same place, in the same way, and hold the same bytes.
std::string fingerprint(const Tensor& tensor, int threads);

/// The weights of one program. It needs the GIL, and other threads may use it while it calls
/// Python.
class WeightWatch {
 public:
  /// Of the inputs at `positions`, those that can be sealed become constants. The rest stay inputs.
  WeightWatch(std::span<const size_t> positions, std::span<CallInput> inputs, int threads);

  /// One for each input. They share the weights' memory.
  [[nodiscard]] const std::vector<std::optional<Tensor>>& constants() const { return constants_; }

  /// Why the program must be compiled again.
  struct Change {
    enum class Kind : std::uint8_t { edited, exposed, sealable, refreshed };
    Kind kind;
    size_t input = 0;
  };
  std::optional<Change> find_change(std::span<CallInput> inputs);

  /// Has every watch report a change.
  static void refresh_all();

 private:
  struct Weight {
    std::shared_ptr<Seal> seal;  ///< Null for an input, and for a constant that is read each time.
    TensorSnapshot snapshot{};   ///< From when the seal was last seen to vouch for the contents.
    size_t input = 0;
    const void* storage = nullptr;
    std::string fingerprint;
  };

  /// Seals the constants again if it can, and compares them with their fingerprints.
  std::optional<Change> examine(std::span<Weight* const> suspects, std::span<CallInput> inputs);
  /// Tries again to seal the weights that have no seal.
  std::optional<Change> reconsider(std::span<CallInput> inputs);

  std::vector<Weight> weights_;
  std::vector<std::optional<Tensor>> constants_;
  int threads_;
  std::int64_t refreshes_;
  /// The bytes that calls have read from unsealed weights, and how many are worth a search.
  std::int64_t unsealed_bytes_ = 0;
  std::int64_t patience_;
};

}  // namespace supple::python

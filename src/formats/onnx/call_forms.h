// The calls that a file allows and that its first import does not take.
//
// That import gives each input its stated rank, takes sizes of one name to be equal, and makes the
// usual guesses. ONNX Runtime relies on none of these, so such a call gets an import of its own.
#pragma once

#include <functional>

#include "formats/onnx/guesses.h"
#include "formats/onnx/model.h"
#include "supple/tensor_info.h"

namespace supple::onnx {

/// What an import takes for granted of the inputs.
struct CallForm {
  std::vector<size_t> ranks;
  std::vector<bool> are_single;  ///< For each scalar, whether it has one element.
  /// For each axis that the file names, the first among those that has the same name and size.
  std::vector<size_t> equals;
  bool operator==(const CallForm&) const = default;
};

/// The shapes that a file states for its inputs. It holds no view of the file.
class StatedShapes {
 public:
  explicit StatedShapes(const std::vector<ValueInfo>& inputs);

  /// Absent if the file leaves out a rank.
  [[nodiscard]] std::optional<CallForm> usual_form() const;
  /// Absent if the call has another rank or size than the file states. As in ONNX Runtime, any
  /// shape may stand for a scalar.
  [[nodiscard]] std::optional<CallForm> form_of(std::span<const Tensor> call) const;

 private:
  struct Axis {
    int64_t size = -1;           ///< Negative unless it is fixed.
    std::optional<size_t> name;  ///< The same number for the same name.
  };

  std::vector<std::optional<std::vector<Axis>>> shapes_;
};

/// The inputs, with the call's rank for each that has none stated or is a scalar.
std::vector<ValueInfo> with_ranks_of(std::span<const Tensor> call, std::vector<ValueInfo> inputs);

/// Whether the inputs allow calls of more than one form.
bool has_several_forms(const std::vector<ValueInfo>& inputs);

/// A model that can be imported again.
struct Rereadable {
  StatedShapes shapes;
  std::vector<Guess> guesses;  ///< Of the first import.
  /// Imports it for calls of this one's form, with these first answers, on any thread.
  std::function<Reading(std::span<const Tensor> call, const std::vector<bool>& answers)> read;
  /// As the file states them, if it leaves out a rank. There is then no first import.
  std::vector<TensorInfo> inputs;
  std::vector<TensorInfo> outputs;
};

/// An unknown rank shows as no axes.
std::vector<TensorInfo> stated_infos(const std::vector<ValueInfo>& values);

}  // namespace supple::onnx

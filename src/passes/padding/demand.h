// Which values of a graph are needed only at some positions of a padded batch.
//
// It works back from the outputs. A reader may need all of a value. Or it is a *sink*, which needs
// the tokens that a mask or an index picks. Or it treats each token by itself, and so needs the
// tokens that are needed of it. Attention among the tokens is of that kind, except that it also
// needs every key that its masks leave open.
#pragma once

#include <string>

#include "passes/padding/token_axes.h"

namespace supple::padding {

struct Sink {
  const Node* reader = nullptr;
  size_t operand = 0;
  TokenAxes axes;  ///< Of that operand.
};

/// A node that can run on the needed tokens alone.
struct PackedNode {
  TokenAxes axes;
  std::vector<TokenOperand> operands;
};

struct Demand {
  [[nodiscard]] bool is_packed(Value value) const {
    return value && packed[value.node().position].has_value();
  }

  TokenSpace space;
  std::vector<std::optional<PackedNode>> packed;  ///< By node.
  std::vector<Sink> sinks;                        ///< Those that read a packed node.
  /// Whether no input can make a score large, since each passes through a table or a norm first.
  bool has_bounded_scores = true;
};

struct PaddingSurvey {
  std::optional<Demand> demand;  ///< If there is enough work to skip.
  /// What is skipped, or why nothing can be. It is empty if no attention has a mask from an input.
  std::string note;
};

PaddingSurvey survey_padding(const Graph& graph);

/// By node: whether its values follow from the elements of an input, and not from sizes alone.
std::vector<bool> find_data_readers(const Graph& graph);

/// Whether the node is an attention with a mask that follows from an input's elements.
bool has_mask_from_data(const Node& node, const std::vector<bool>& reads_data);

}  // namespace supple::padding

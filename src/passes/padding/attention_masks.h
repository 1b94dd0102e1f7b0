// What the masks of an attention say about the positions of a padded batch.
#pragma once

#include "passes/padding/token_axes.h"

namespace supple::padding {

/// The batch that the attention's keys belong to.
TokenSpace space_of_keys(const Node& attention);

/// Where an operand of an attention keeps the tokens, if it has a row for each position and its
/// first axis starts with the sequences.
std::optional<TokenAxes> attention_axes(const Shape& shape, const TokenSpace& space);

/// The attention's four masks, with an axis for the sequences ahead of the others. `operands` are
/// its own, in any graph.
Values masks_by_sequence(const Node& attention, const Values& operands, const TokenSpace& space);

/// The highest numbers that masks add to scores, as f32.
struct MaskPeaks {
  MaskPeaks(const Node& attention, const Values& operands, const TokenSpace& space);

  Value of_keys;     ///< [sequences, keys]: from any query of any head.
  Value of_queries;  ///< [sequences, queries]: on any key, in the head where that is lowest.
};

/// Whether the two have the same `MaskPeaks`, and do the same with a query that sees no key.
bool have_same_masks(const Node& a, const Node& b);

/// A mask that adds this much, or less, is meant to hide a key. -10,000 is the mildest in use, and
/// bf16 rounds it to -9,984.
inline constexpr double mildest_fill = -9e3;

}  // namespace supple::padding

// Where a value keeps its tokens, and which ops treat each token by itself.
//
// A token is one position of one sequence. Reshapes merge those two counts with each other and with
// heads, so each is a digit of some axis: index = (outer * extent + digit) * inner + rest.
#pragma once

#include <optional>
#include <vector>

#include "ir/graph.h"

namespace supple::padding {

struct Digit {
  int64_t axis = 0;
  Expr extent;
  Expr inner = 1;
  bool operator==(const Digit&) const = default;
};

/// The sequence's digit, unless there is only one sequence, and then the position's.
using TokenAxes = std::vector<Digit>;

/// The sizes of a padded batch.
struct TokenSpace {
  [[nodiscard]] Shape shape() const { return {sequences, length}; }
  bool operator==(const TokenSpace&) const = default;

  Expr sequences;
  Expr length;
};

/// Where a value of this shape seems to keep the tokens. A wrong guess does no harm, since the ops
/// that make the value then turn out to mix what it takes for tokens.
std::optional<TokenAxes> guess_token_axes(const Shape& shape, const TokenSpace& space);

/// How an operand lines up with the tokens of its reader's result.
struct TokenOperand {
  TokenAxes axes;  ///< Empty if every token reads all of the operand.
  Shape shape;     ///< What it broadcasts to, so as to have something for each token.
};

/// `operand`, as it broadcasts against a value of this shape.
TokenOperand align_tokens(Value operand, const Shape& shape, const TokenAxes& axes);

/// An entry for each operand, if each token of the result follows from that token of the operands.
std::optional<std::vector<TokenOperand>> token_operands(const Node& node, const TokenAxes& axes);

/// Whether the node multiplies matrices, and so is worth running on fewer tokens.
bool is_product(const Node& node);

/// `shape`, with the last of `extents` for its digits.
Shape with_extents(Shape shape, const TokenAxes& axes, const Shape& extents);

/// The node on other operands, which have those extents.
const Node& copy_with_extents(const Node& node, Values operands, const TokenAxes& axes,
                              const Shape& extents);

/// A value's elements as [before, between, sequences, length, after], where the first, the second
/// and the last count all that lies around the two digits.
class TokenGrid {
 public:
  TokenGrid(Shape shape, TokenAxes axes);

  [[nodiscard]] Value from(Value value) const;
  /// Back to the axes of the value, from a grid that may have other numbers of tokens.
  [[nodiscard]] Value back(Value grid) const;
  /// The same layout, with other numbers of tokens.
  [[nodiscard]] Value from(Value value, const TokenSpace& space) const;

 private:
  Shape shape_;
  TokenAxes axes_;
  bool is_position_first_ = false;
  Expr before_;
  Expr between_ = 1;
  Expr after_;
};

}  // namespace supple::padding

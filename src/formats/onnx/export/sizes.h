// Size expressions as ONNX nodes. Each is computed once, from the shapes of the graph's inputs.
#pragma once

#include "formats/onnx/export/draft.h"

namespace supple::onnx {

class Sizes {
 public:
  /// A subgraph also sees what `outer` has bound and computed so far.
  Sizes(Draft& draft, const Sizes* outer) : draft_(draft), outer_(outer) {}

  /// Gives each symbol among the axes that has no value yet the size that it finds in `tensor`.
  void bind_axes(const Name& tensor, const Shape& shape);
  /// The same for a symbol that an i64 of rank 0 gives.
  void bind_value(const Name& scalar, Expr symbol);

  /// An i64 vector.
  Name vector(const Shape& sizes);
  /// An i64 of rank 0.
  Name scalar(Expr size);
  Name constants(const Axes& values);

 private:
  struct Binding {
    Name tensor;
    std::optional<int64_t> axis;
  };

  [[nodiscard]] const Binding* binding_of(Expr size) const;
  /// A vector of one element.
  Name one(Expr size);
  Name compute(Expr size);
  Name sum(const std::vector<sym::Term>& terms);
  Name add(std::string_view op, Names inputs, Fields fields = {});

  Draft& draft_;
  const Sizes* outer_;
  std::unordered_map<std::string, Binding> bindings_;  ///< By name, so any context's will do.
  std::unordered_map<Expr, Name> computed_;
};

}  // namespace supple::onnx

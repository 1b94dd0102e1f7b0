// The checks on sizes that a runtime would not make by itself, such as the way that a traced model
// branched. ONNX has no assertion, so the file breaks an index on purpose where one fails.
#pragma once

#include "formats/onnx/export/exporter.h"

namespace supple::onnx {

/// An input's type with what the checks say of its sizes, where that is a number or a name.
Type signature_of(const Input& input);

class Guards {
 public:
  explicit Guards(const Graph& graph);

  /// A copy of the tensor that cannot be computed unless all the checks hold.
  Name guarded(Exporter& out, const Name& tensor, const Type& type) const;
  [[nodiscard]] bool empty() const { return excesses_.empty(); }

 private:
  Graph unassuming_;  ///< It owns the expressions, which no check has simplified away.
  Shape excesses_;    ///< One is positive if a check fails.
  std::vector<std::string> conditions_;
};

}  // namespace supple::onnx

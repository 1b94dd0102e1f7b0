// The checks on sizes that a runtime would not make by itself, such as the way that a traced model
// branched. ONNX has no assertion, so the file breaks an index on purpose where one fails.
#pragma once

#include "formats/onnx/export/exporter.h"

namespace supple::onnx {

/// An input's type with what the checks say of its sizes, where that is a number or a name.
Type signature_of(const Input& input);

class Guards {
 public:
  /// The exporter's sizes come to refer to this, so it must last as long as they are used.
  explicit Guards(const Graph& graph);

  /// Puts the checks on the inputs' sizes before all that reads one of the inputs, if it can.
  /// Call it once those are defined.
  void guard_input(Exporter& out);
  /// Whether there are others, on sizes that depend on data or in a region.
  [[nodiscard]] bool has_late_checks() const { return !late_.empty(); }
  /// The value's name, or that of a copy which cannot be computed unless those others hold.
  /// Call it once the nodes are written.
  Name guarded_result(Exporter& out, Value value);

 private:
  struct Condition {
    std::string text;
    Shape excesses;  ///< One is positive if it fails.
    Value size;      ///< If set, the condition is instead that this is not negative.
  };

  /// A runtime need not check that an input's axis has the size that its name or formula states.
  void add_stated_sizes(Exporter& out);
  /// The vector [1], which cannot be computed unless the conditions hold.
  static Name proof_of(Exporter& out, const std::vector<Condition>& conditions);

  Graph unassuming_;  ///< It owns the expressions, which no check has simplified away.
  std::vector<Condition> early_;
  std::vector<Condition> late_;
  Name late_proof_;
};

}  // namespace supple::onnx

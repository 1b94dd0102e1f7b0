// An ONNX graph while it is being written. Equal nodes are shared, and unread ones are dropped.
#pragma once

#include <unordered_map>
#include <unordered_set>

#include "base/files.h"
#include "formats/onnx/wire.h"

namespace supple::onnx {

using Name = std::string;
using Names = std::vector<Name>;

struct Weight {
  Name name;
  Fields description;
  MappedFile data;
};

/// What all the graphs of one model share.
class Catalogue {
 public:
  /// No name that it makes is among `reserved`.
  explicit Catalogue(std::unordered_set<Name> reserved) : taken_(std::move(reserved)) {}

  Name new_name(std::string_view stem);
  Name new_node_name(const std::string& wanted);
  Name constant(const Tensor& tensor);
  Name weight(Fields description, MappedFile data);

  /// The name that a value has in the file.
  [[nodiscard]] const Name& final_name(const Name& name) const;
  /// The weights that the graphs read, once those are serialised.
  [[nodiscard]] std::vector<Weight> needed_weights() const;

 private:
  friend class Draft;

  std::unordered_set<Name> taken_;
  std::unordered_set<Name> node_names_;
  int64_t serial_ = 0;
  std::vector<Weight> weights_;
  std::unordered_map<std::string, Name> constants_;
  std::unordered_map<Name, Name> renamed_;
  std::unordered_set<Name> needed_;
};

class Draft {
 public:
  struct Node {
    std::string op;
    Names inputs;
    Fields fields;
    Names outputs;
    Name name;
    Names captures;  ///< What the subgraphs in `fields` read from outside.
    std::vector<std::pair<std::string, std::shared_ptr<Draft>>> graphs;
  };

  explicit Draft(Catalogue& catalogue) : catalogue_(catalogue) {}

  [[nodiscard]] Catalogue& catalogue() const { return catalogue_; }

  /// `info` is the rest of a `ValueInfoProto`.
  void add_input(Name name, Fields info) { inputs_.emplace_back(std::move(name), std::move(info)); }
  void add_output(const Name& value, const Name& name, Fields info);
  void annotate(const Name& value, const Type& type) { types_.try_emplace(value, describe(type)); }

  /// Adds a standard op whose results follow from its inputs, unless an equal one is there.
  Names add(std::string_view op, Names inputs, Fields fields, size_t outputs);
  void add(Node node);
  /// Makes `name` stand for the value in the file.
  void publish(const Name& value, const Name& name);

  /// The `GraphProto`, with no name or weights.
  [[nodiscard]] Fields serialize() const;

 private:
  [[nodiscard]] Fields serialize(const Node& node) const;

  Catalogue& catalogue_;
  std::vector<std::pair<Name, Fields>> inputs_;
  std::vector<std::pair<Name, Fields>> outputs_;
  std::vector<Node> nodes_;
  std::unordered_map<std::string, Names> shared_;
  std::unordered_set<Name> made_;
  std::unordered_map<Name, Name> published_;
  std::unordered_map<Name, Fields> types_;
};

}  // namespace supple::onnx

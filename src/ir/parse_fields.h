// The parts of `.sir` text that hold no values: sizes, types and attributes.
#pragma once

#include <set>

#include "ir/parse.h"
#include "ir/scanner.h"

namespace supple {

/// Deeper nesting of parentheses or regions is refused, to protect the stack.
inline constexpr int max_nesting = 64;

class FieldParser {
 public:
  /// Sizes belong to `graph`.
  FieldParser(Scanner& scanner, Graph& graph, OpenFile open_file)
      : scanner_(scanner), graph_(graph), open_file_(open_file) {}

  /// For text that names no file.
  FieldParser(Scanner& scanner, Graph& graph) : FieldParser(scanner, graph, no_file) {}

  Expr size();
  Type type();

  void read(int64_t& field) { field = scanner_.integer(); }
  void read(double& field) { field = as_real(scanner_.number()); }
  void read(Expr& field) { field = size(); }
  void read(bool& field);
  void read(DType& field);
  void read(Device& field);
  void read(std::optional<Tensor>& field);
  void read(Type& field) { field = type(); }
  void read(std::shared_ptr<const HostFunction>& field);

  template <class Item>
  void read(std::vector<Item>& items) {
    scanner_.expect("[");
    while (!scanner_.accept("]")) {
      if (!items.empty()) scanner_.expect(",");
      read(items.emplace_back());
    }
  }

 private:
  Expr product();
  Expr factor();
  Expr call(std::string_view function);
  Expr divisor();
  Tensor listed_tensor(const Tensor& wanted);
  Tensor raw_tensor(const Tensor& wanted);

  static constexpr auto no_file = [](const std::string& name) -> MappedFile {
    fail("cannot read the file {} here", quote(name));
  };

  Scanner& scanner_;
  Graph& graph_;
  OpenFile open_file_;
  int depth_ = 0;
};

/// The attributes of one op, read one `name=value` at a time.
class AttributeList {
 public:
  explicit AttributeList(Op op) : op_(op) {}

  void read(Scanner& scanner, FieldParser& fields);
  /// Throws if one that the op needs was not read.
  Attributes finish();

 private:
  Op op_;
  Attributes attributes_;
  std::set<std::string, std::less<>> given_;
};

}  // namespace supple

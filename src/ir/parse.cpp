#include "ir/parse.h"

#include <algorithm>
#include <map>

#include "base/side_files.h"
#include "ir/parse_fields.h"
#include "ir/print.h"
#include "ir/verify.h"
#include "sym/context.h"

namespace supple {
namespace {

/// Parses one graph or region, from just after the word `graph`.
class GraphParser {
 public:
  GraphParser(Scanner& scanner, const std::filesystem::path& path, OpenFile open_file, Graph graph,
              int depth)
      : scanner_(scanner),
        path_(path),
        open_file_(open_file),
        graph_(std::move(graph)),
        fields_(scanner, graph_, open_file),
        depth_(depth) {}

  Graph parse() {
    if (depth_ > max_nesting) fail("regions are nested more than {} deep", max_nesting);
    signature();
    scanner_.expect("{");
    while (!scanner_.accept("return")) scanner_.accept("require") ? check() : statement();
    outputs();
    scanner_.expect("}");
    return std::move(graph_);
  }

 private:
  void signature() {
    scanner_.expect("(");
    while (!scanner_.accept(")")) {
      if (!graph_.inputs().empty()) scanner_.expect(",");
      Scanner ahead = scanner_;
      const std::string key = value_key();
      ahead.expect("%");
      const std::string name = ahead.name();
      scanner_.expect(":");
      const Type type = fields_.type();
      if (!graph_.is_region() && type == scalar_type(DType::i64) &&
          graph_.sizes().has_symbol(name)) {
        fail("the integer {} must come before the sizes that use it", key);
      }
      define(key, graph_.add_input(name, type));
    }
  }

  void check() {
    sym::Constraint constraint{.lhs = fields_.size()};
    if (scanner_.accept("<=")) {
      constraint.relation = sym::Relation::at_most;
    } else if (scanner_.accept("expands")) {
      constraint.relation = sym::Relation::expands;
    } else if (!scanner_.accept("==")) {
      scanner_.fail_expecting("`==`, `<=` or `expands`");
    }
    constraint.rhs = fields_.size();
    const std::string reason = scanner_.accept("at") ? scanner_.quoted() : here() + ": require";
    graph_.set_origin("");
    graph_.require(constraint, [&] { return std::string(reason); });
  }

  void statement() {
    if (scanner_.peek() != '%') scanner_.fail_expecting("a result, `require` or `return`");
    std::vector<std::string> keys = {value_key()};
    while (scanner_.accept(",")) keys.push_back(value_key());
    scanner_.expect("=");
    const Node& node = operation();
    if (keys.size() > node.types.size()) {
      fail("{} has {} results, not {}", node.op, node.types.size(), keys.size());
    }
    for (size_t result = 0; result < keys.size(); ++result) define(keys[result], {node, result});
  }

  void outputs() {
    Scanner ahead = scanner_;
    if (parse_op(ahead.word()) && !ahead.accept(":")) {
      for (const Value result : operation().results()) {
        graph_.add_output(default_output_name(result.result()), result);
      }
      return;
    }
    do {
      std::string name = default_output_name(graph_.outputs().size());
      if (name_comes_before(":")) {
        name = scanner_.name();
        scanner_.expect(":");
      }
      const Value value = operand();
      if (!value) fail("an output cannot be none");
      graph_.add_output(std::move(name), value);
    } while (scanner_.accept(","));
  }

  const Node& operation() {
    const std::string name = scanner_.name();
    const std::optional<Op> op = parse_op(name);
    if (!op) fail("there is no op {}", quote(name));
    graph_.set_origin(here());
    const std::string origin = here();
    Values operands;
    AttributeList attributes(*op);
    std::vector<Region> regions;
    const OpInfo& row = info(*op);
    const bool takes_nothing = row.operands.empty() && row.attributes.empty();
    for (bool more = !takes_nothing; more; more = scanner_.accept(",")) {
      if (name_comes_before("=")) {
        attributes.read(scanner_, fields_);
      } else if (scanner_.accept("graph")) {
        GraphParser inner(scanner_, path_, open_file_, graph_.new_region(), depth_ + 1);
        regions.push_back(std::make_shared<Graph>(inner.parse()));
      } else {
        operands.push_back(operand());
      }
    }
    graph_.set_origin(scanner_.accept("at") ? scanner_.quoted() : origin);
    return graph_.add(*op, std::move(operands), attributes.finish(), std::move(regions));
  }

  Value operand() {
    if (scanner_.peek() == '%') {
      const std::string key = value_key();
      const auto found = values_.find(key);
      if (found == values_.end()) fail("{} is not defined", key);
      return found->second;
    }
    if (scanner_.accept("none")) return {};
    if (scanner_.accept("true")) return literal(int64_t{1}, DType::boolean);
    if (scanner_.accept("false")) return literal(int64_t{0}, DType::boolean);
    const Number number = scanner_.number();
    return literal(number, std::holds_alternative<double>(number) ? DType::f64 : DType::i64);
  }

  Value literal(Number number, DType dtype) {
    return graph_.add(Op::literal, {}, {.value = tensor_of(number, dtype)});
  }

  /// A value's name as written, so that the input `%"0"` is not the result `%0`.
  std::string value_key() {
    scanner_.expect("%");
    return "%" + (scanner_.peek() == '"' ? quote_if_needed(scanner_.quoted()) : scanner_.name());
  }

  void define(const std::string& key, Value value) {
    if (!values_.emplace(key, value).second) fail("{} is defined twice", key);
  }

  [[nodiscard]] bool name_comes_before(std::string_view token) const {
    Scanner ahead = scanner_;
    if (ahead.peek() == '"') {
      ahead.quoted();
    } else if (ahead.word().empty()) {
      return false;
    }
    return ahead.accept(token);
  }

  [[nodiscard]] std::string here() const {
    return strformat("{}:{}", path_.filename().string(), scanner_.line());
  }

  Scanner& scanner_;
  const std::filesystem::path& path_;
  OpenFile open_file_;
  Graph graph_;
  FieldParser fields_;
  int depth_;
  std::map<std::string, Value> values_;
};

Graph parse_file(Scanner& scanner, const std::filesystem::path& path, OpenFile open_file) {
  if (scanner.accept("sir")) {
    const int64_t version = scanner.integer();
    if (version < 1 || version > sir_version) {
      fail("this is version {} of the format, and this Supple reads up to {}", version,
           sir_version);
    }
  }
  scanner.expect("graph");
  Graph graph = GraphParser(scanner, path, open_file, Graph(), 0).parse();
  if (!scanner.at_end()) scanner.fail_expecting("the end of the text");
  return graph;
}

}  // namespace

Graph parse(std::string_view text, const std::filesystem::path& path) {
  return parse(text, path, [&](const std::string& name) {
    if (name != std::filesystem::path(name).filename())
      fail("{} is not a file in the graph's folder", quote(name));
    return open_side_file(path, name);
  });
}

Graph parse(std::string_view text, const std::filesystem::path& path, OpenFile open_file) {
  Scanner scanner(text);
  Graph graph = at_place([&] { return strformat("{}:{}", path.string(), scanner.line()); },
                         [&] { return parse_file(scanner, path, open_file); });
  at_place([&] { return path.string(); }, [&] { verify(graph); });
  return graph;
}

}  // namespace supple

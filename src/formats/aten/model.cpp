#include "formats/aten/model.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "formats/aten/call_paths.h"

namespace supple::aten {
namespace {

using Json = nlohmann::json;
using Kind = Argument::Kind;

constexpr int newest_schema = 8;
constexpr int strided_layout = 7;
constexpr int max_depth = 200;

std::optional<DType> dtype_of(const Json& code) {
  static const std::map<int, DType> dtypes = {
      {1, DType::u8},  {2, DType::i8},  {3, DType::i16}, {4, DType::i32},      {5, DType::i64},
      {6, DType::f16}, {7, DType::f32}, {8, DType::f64}, {12, DType::boolean}, {13, DType::bf16}};
  const auto found = dtypes.find(code.get<int>());
  return found == dtypes.end() ? std::nullopt : std::optional(found->second);
}

Device device_of(const Json& json) {
  const std::string type = json.at("type");
  if (type == "cpu") return {};
  if (type != "cuda") fail("the device {} is not supported", quote(type));
  return {Device::Kind::cuda, json.at("index").is_null() ? 0 : json.at("index").get<int>()};
}

/// The tag of a union, and its value.
std::pair<std::string, const Json&> chosen(const Json& json) {
  if (!json.is_object() || json.size() != 1)
    fail("{} is no tagged value", json.dump().substr(0, 80));
  return {json.begin().key(), json.begin().value()};
}

Formula constant_formula(const Json& json, bool is_real) {
  if (json.is_boolean()) return {Formula::Kind::flag, "", int64_t{json.get<bool>()}};
  // JSON has no infinity and no NaN, so those are spelled out.
  if (json.is_string()) return {.number = std::strtod(json.get<std::string>().c_str(), nullptr)};
  return {.number = is_real ? Number(json.get<double>()) : Number(json.get<int64_t>())};
}

Formula formula_of(const Json& json) {
  const auto [tag, value] = chosen(json);
  return tag == "as_expr" ? parse_formula(value.at("expr_str").get<std::string>())
                          : constant_formula(value, tag == "as_float");
}

TensorMeta meta_of(const Json& json) {
  TensorMeta meta{.offset = formula_of(json.at("storage_offset")),
                  .device = device_of(json.at("device"))};
  if (json.at("layout") == strided_layout) meta.dtype = dtype_of(json.at("dtype"));
  for (const Json& size : json.at("sizes")) meta.sizes.push_back(formula_of(size));
  for (const Json& stride : json.at("strides")) {
    meta.strides.push_back(formula_of(stride));
    const Json hint = stride.contains("as_expr") ? stride["as_expr"].value("hint", Json()) : stride;
    if (hint.contains("as_int")) meta.stride_hints.push_back(hint["as_int"]);
  }
  if (meta.sizes.size() != meta.strides.size()) fail("a tensor's sizes and strides differ in rank");
  return meta;
}

/// The innermost frame of a Python stack that is not PyTorch's own, as "model.py:41".
std::string origin_of(std::string_view stack) {
  constexpr std::string_view opening = "File \"";
  constexpr std::string_view closing = "\", line ";
  std::string origin;
  for (std::string_view line : split(stack, '\n')) {
    const size_t start = line.find(opening);
    const size_t end = line.rfind(closing);
    if (start == std::string_view::npos || end == std::string_view::npos || end < start) continue;
    const std::string_view path = line.substr(0, end).substr(std::min(end, start + opening.size()));
    if (!origin.empty() && path.find("torch/") != std::string_view::npos) continue;
    line.remove_prefix(end + closing.size());
    origin = strformat("{}:{}", path.substr(path.rfind('/') + 1), line.substr(0, line.find(',')));
  }
  return origin;
}

class GraphReader {
 public:
  explicit GraphReader(const Json& json) : json_(json) {}

  GraphSpec read() {
    GraphSpec graph;
    for (const auto& [name, meta] : json_.at("tensor_values").items())
      graph.tensors[name] = meta_of(meta);
    for (const Json& input : json_.at("inputs")) graph.inputs.push_back(argument(input));
    for (const Json& entry : json_.at("nodes")) graph.nodes.push_back(node(entry));
    for (const Json& output : json_.at("outputs")) graph.outputs.push_back(argument(output));
    return graph;
  }

 private:
  NodeSpec node(const Json& json) {
    const auto optional = [&](const char* key, const auto& fallback) {
      return json.contains(key) && !json[key].is_null()
                 ? json[key].get<std::decay_t<decltype(fallback)>>()
                 : fallback;
    };
    NodeSpec spec{.name = optional("name", std::string()),
                  .target = json.at("target"),
                  .origin = origin_of(json.at("metadata").value("stack_trace", "")),
                  .writes = optional("writes", std::vector<std::string>()),
                  .may_alias = optional("may_alias", false),
                  .needs_host = optional("needs_host", false)};
    constexpr std::string_view prefix = "torch.ops.";
    if (spec.target.starts_with(prefix)) spec.target.erase(0, prefix.size());
    for (const Json& input : json.at("inputs"))
      spec.arguments.push_back({input.at("name"), argument(input.at("arg"))});
    for (const Json& output : json.at("outputs")) {
      const Argument result = argument(output);
      if (result.kind != Kind::list) spec.results.push_back(result);
      spec.results.insert(spec.results.end(), result.items.begin(), result.items.end());
    }
    return spec;
  }

  Argument argument(const Json& json) {
    const auto [tag, value] = chosen(json);
    return argument(tag, value);
  }

  Argument argument(const std::string& tag, const Json& value) {
    if (tag == "as_none") return {};
    if (tag == "as_tensor") return {Kind::tensor, value.at("name")};
    if (tag == "as_optional_tensor" || tag == "as_item") return argument(value);
    if (tag == "as_int" || tag == "as_float" || tag == "as_bool")
      return {.kind = Kind::number, .number = constant_formula(value, tag == "as_float")};
    if (tag == "as_sym_int" || tag == "as_sym_float" || tag == "as_sym_bool") {
      if (!value.contains("as_name")) return argument(value);
      const std::string name = value["as_name"];
      const DType dtype = tag == "as_sym_int" ? DType::i64 : DType::f64;
      return {.kind = Kind::number,
              .text = name,
              .number = formula_of(json_.at(tag.substr(3) + "_values").at(name)),
              .dtype = tag == "as_sym_bool" ? DType::boolean : dtype};
    }
    if (tag == "as_string") return {Kind::text, value};
    if (tag == "as_scalar_type") return {.kind = Kind::dtype, .dtype = dtype_of(value)};
    if (tag == "as_device") {
      device_of(value);  // It refuses unknown ones. A result's own device says the rest.
      return {Kind::device};
    }
    if (tag == "as_graph") {
      return {.kind = Kind::graph,
              .graph = std::make_shared<GraphSpec>(GraphReader(value.at("graph")).read())};
    }
    if (!value.is_array() || !tag.ends_with('s')) return {Kind::other};
    Argument list{Kind::list};
    for (const Json& item : value)
      list.items.push_back(argument(tag.substr(0, tag.size() - 1), item));
    return list;
  }

  const Json& json_;
};

void read_signature(const Json& signature, Model& model) {
  for (const Json& spec : signature.at("input_specs")) {
    const auto [kind, fields] = chosen(spec);
    if (kind == "parameter" || kind == "buffer" || kind == "tensor_constant") {
      model.stored_inputs[fields.at("arg").at("name")] = fields.at(kind + "_name");
    } else if (kind != "user_input" && kind != "constant_input") {
      fail("inputs of the kind {} are not supported", kind);
    }
  }
  for (const Json& spec : signature.at("output_specs")) {
    const auto [kind, fields] = chosen(spec);
    constexpr std::string_view suffix = "_mutation";
    if (kind.ends_with(suffix)) {
      model.mutations.push_back(fields.at(kind.substr(0, kind.size() - suffix.size()) + "_name"));
    } else if (kind != "user_output") {
      fail("outputs of the kind {} are not supported", kind);
    }
  }
}

Json parse_json(std::string_view text) {
  const auto limit_depth = [](int depth, Json::parse_event_t /*event*/, Json& /*parsed*/) {
    if (depth > max_depth) fail("the JSON is nested more than {} deep", max_depth);
    return true;
  };
  return Json::parse(text, limit_depth);
}

/// The keys in the context of one of PyTorch's tree specs: a dict's, or the fields of a class.
Json keys_of(const Json& spec, const Json& named_tuples) {
  const Json& text = spec.at("context");
  if (spec.at("type") == "collections.namedtuple")
    return named_tuples.value(text, Json::object()).value("field_names", Json::array());
  if (text.is_object()) return text.value("dict_context", Json::array());
  if (!text.is_string() || !text.get_ref<const std::string&>().starts_with('['))
    return Json::array();
  const Json keys = parse_json(text.get_ref<const std::string&>());
  return !keys.empty() && keys[0].is_array() ? keys[0] : keys;
}

CallPart part_of(const Json& spec, const Json& named_tuples) {
  if (spec.at("type").is_null()) return {.is_leaf = true};
  const Json keys = keys_of(spec, named_tuples);
  CallPart whole{.is_indexed = keys.empty() || spec["type"] == "collections.namedtuple"};
  for (const Json& child : spec.at("children_spec")) {
    const Json key = whole.parts.size() < keys.size() ? keys.at(whole.parts.size()) : Json("");
    whole.parts.push_back(part_of(child, named_tuples));
    whole.parts.back().key = key.is_string() ? key.get<std::string>() : key.dump();
  }
  return whole;
}

/// The arguments that go by position and then the others, with their names.
CallPart call_of(const Json& module) {
  const Json& signature = module.at("module_call_graph").at(0).at("signature");
  const CallPart both = part_of(parse_json(signature.at("in_spec").get<std::string>()).at(1),
                                module.value("treespec_namedtuple_fields", Json::object()));
  CallPart call;
  for (const CallPart& group : both.parts)
    call.parts.insert(call.parts.end(), group.parts.begin(), group.parts.end());
  const Json names = signature.value("forward_arg_names", Json());
  for (size_t i = 0; i < std::min(names.size(), call.parts.size()); ++i) {
    if (call.parts[i].key.empty()) call.parts[i].key = names.at(i);
  }
  return call;
}

void read_guards(const Json& guards, const Json& module, Model& model) {
  if (guards.empty()) return;
  const CallPart call = call_of(module);
  const auto find = [&](const Steps& steps) { return formula_at(steps, call, model); };
  for (const Json& guard : guards) {
    const std::string code = guard;
    at_place([&] { return "the guard " + quote(code.substr(0, 200)); },
             [&] { model.guards.push_back({parse_guard(code, find), code}); });
  }
}

/// Parses `text` for `read`, and turns the JSON library's exceptions into ours.
template <class Read>
auto from_json(std::string_view text, Read read) {
  try {
    return read(parse_json(text));
  } catch (const Json::exception& error) {
    fail("the JSON is not as torch.export writes it: {}", error.what());
  }
}

}  // namespace

Model read_model(std::string_view json) {
  return from_json(json, [](const Json& root) {
    if (const int schema = root.at("schema_version").at("major"); schema != newest_schema)
      fail("it has version {} of the schema, and Supple reads {}", schema, newest_schema);
    const Json& module = root.at("graph_module");
    Model model{GraphReader(module.at("graph")).read()};
    if (module.contains("signature")) read_signature(module["signature"], model);
    const Json ranges = root.value("range_constraints", Json::object());
    for (const auto& [name, bounds] : ranges.items()) {
      sym::Range& range = model.ranges[name];
      if (bounds.at("min_val").is_number_integer()) range.low = bounds["min_val"];
      if (bounds.at("max_val").is_number_integer()) range.high = bounds["max_val"];
    }
    read_guards(root.value("guards_code", Json::array()), module, model);
    for (const Json& layout : root.value("fixed_layouts", Json::array())) {
      model.fixed_layouts.push_back({layout.at("input"), layout.at("order").get<Axes>(),
                                     layout.at("need").get<FixedLayout::Need>(),
                                     layout.at("has_no_offset"), layout.at("is_negated")});
    }
    model.weight_parts = root.value("weight_parts", model.weight_parts);
    return model;
  });
}

std::map<std::string, StoredTensor> read_stored_tensors(std::string_view json) {
  return from_json(json, [](const Json& root) {
    std::map<std::string, StoredTensor> tensors;
    for (const auto& [name, entry] : root.at("config").items()) {
      StoredTensor& stored = tensors[name] = {entry.at("path_name"), {}, entry.at("use_pickle")};
      if (!stored.is_pickled) stored.meta = meta_of(entry.at("tensor_meta"));
    }
    return tensors;
  });
}

}  // namespace supple::aten

#include "formats/onnx/export/draft.h"

#include <algorithm>
#include <cctype>
#include <ranges>

#include "base/digest.h"
#include "base/fail.h"

namespace supple::onnx {

Name Catalogue::new_name(std::string_view stem) {
  for (;;) {
    Name name = strformat("{}_{}", stem, serial_++);
    for (char& c : name) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
    if (!taken_.contains(name)) return name;
  }
}

Name Catalogue::new_node_name(const std::string& wanted) {
  Name name = wanted;
  while (!node_names_.insert(name).second) name = strformat("{}_{}", wanted, serial_++);
  return name;
}

Name Catalogue::constant(const Tensor& tensor) {
  const auto dense = std::make_shared<Tensor>(tensor.dense());
  const std::string_view bytes(dense->data<char>(), dense->byte_count());
  Name& name = constants_[describe(tensor) + digest(bytes)];
  if (name.empty()) name = weight(describe(tensor), {bytes, dense});
  return name;
}

Name Catalogue::weight(Fields description, MappedFile data) {
  return weights_.emplace_back(new_name("constant"), std::move(description), std::move(data)).name;
}

const Name& Catalogue::final_name(const Name& name) const {
  const auto found = renamed_.find(name);
  return found == renamed_.end() ? name : found->second;
}

std::vector<Weight> Catalogue::needed_weights() const {
  std::vector<Weight> needed = weights_;
  std::erase_if(needed, [&](const Weight& weight) { return !needed_.contains(weight.name); });
  return needed;
}

Names Draft::add(std::string_view op, Names inputs, Fields fields, size_t outputs) {
  const std::string key =
      field(4, op) + join(inputs, "", [](const Name& input) { return field(1, input); }) + fields;
  Names& results = shared_[key + field(2, static_cast<int64_t>(outputs))];
  if (!results.empty()) return results;
  while (results.size() < outputs) results.push_back(catalogue_.new_name(op));
  add({std::string(op), std::move(inputs), std::move(fields), results});
  return results;
}

void Draft::add(Node node) {
  node.name =
      catalogue_.new_node_name(node.name.empty() ? catalogue_.new_name(node.op) : node.name);
  made_.insert(node.outputs.begin(), node.outputs.end());
  nodes_.push_back(std::move(node));
}

void Draft::publish(const Name& value, const Name& name) {
  if (value == name) return;
  const auto [entry, is_new] = published_.try_emplace(name, value);
  if (entry->second != value || std::ranges::count(inputs_ | std::views::keys, name) > 0)
    fail("two different values are named {}", quote(name));
  if (!is_new || (made_.contains(value) && catalogue_.renamed_.try_emplace(value, name).second))
    return;
  add({.op = "Identity", .inputs = {value}, .outputs = {name}});
}

void Draft::add_output(const Name& value, const Name& name, Fields info) {
  publish(value, name);
  outputs_.emplace_back(name, std::move(info));
}

Fields Draft::serialize(const Node& node) const {
  Fields fields;
  for (const auto& [number, names] : {std::pair(1, &node.inputs), std::pair(2, &node.outputs)}) {
    for (const Name& name : *names) fields += field(number, catalogue_.final_name(name));
  }
  fields += field(3, node.name) + field(4, node.op) + node.fields;
  for (const auto& [name, graph] : node.graphs)
    fields += graph_attribute(name, graph->serialize() + field(2, name));
  return field(1, fields);
}

Fields Draft::serialize() const {
  std::unordered_set<Name>& needed = catalogue_.needed_;
  std::unordered_set<Name> listed;
  for (const auto& [name, info] : outputs_) listed.insert(name);
  needed.insert(listed.begin(), listed.end());
  std::vector<Fields> nodes;
  Fields values;
  for (const Node& node : nodes_ | std::views::reverse) {
    const auto is_needed = [&](const Name& name) {
      return !name.empty() && needed.contains(catalogue_.final_name(name));
    };
    if (std::ranges::none_of(node.outputs, is_needed)) continue;
    for (const Name& input : node.inputs) needed.insert(catalogue_.final_name(input));
    needed.insert(node.captures.begin(), node.captures.end());
    nodes.push_back(serialize(node));
    for (const Name& output : node.outputs) {
      const Name& name = catalogue_.final_name(output);
      if (const auto type = types_.find(output); type != types_.end() && !listed.contains(name))
        values += field(13, field(1, name) + type->second);
    }
  }
  Fields graph = join(nodes | std::views::reverse, "");
  for (const auto& [name, info] : inputs_) graph += field(11, field(1, name) + info);
  for (const auto& [name, info] : outputs_) graph += field(12, field(1, name) + info);
  return graph + values;
}

}  // namespace supple::onnx

// `supple run`.
#include <algorithm>
#include <cctype>
#include <iostream>
#include <set>

#include "base/labels.h"
#include "base/number.h"
#include "cli/inputs.h"
#include "cli/npy.h"
#include "cli/progress.h"
#include "ir/type.h"

namespace supple::cli {
namespace {

/// An output's name is the model's to choose, so it is kept from acting as a path.
std::string file_name(std::string name, std::set<std::string>& taken) {
  for (char& c : name) {
    if (std::isalnum(static_cast<unsigned char>(c)) == 0 && c != '-' && c != '.') c = '_';
  }
  if (name.empty() || name[0] == '.') name.insert(0, "_");
  while (!taken.insert(name).second) name += '_';
  return name + ".npy";
}

std::string preview(const Tensor& tensor) {
  constexpr int64_t shown = 6;
  const auto element = [&](int64_t i) {
    return number_text(element_at(tensor, i), tensor.dtype());
  };
  const std::string first =
      join(first_axes(std::min(shown, tensor.element_count())), ", ", element);
  return "{" + first + (tensor.element_count() > shown ? ", ...}" : "}");
}

}  // namespace

Program load_model(const Arguments& arguments) {
  return while_showing("compiling", [&] { return load(arguments.model, arguments.options); });
}

void run(const Arguments& arguments) {
  const Program program = load_model(arguments);
  for (const auto* values : {&program.inputs(), &program.outputs()})
    refuse_labelled(*values, "`supple run`");
  const std::vector<Tensor> outputs = program(read_inputs(program, arguments));
  const std::filesystem::path folder = arguments.output;
  std::error_code ignored;  // Writing reports it.
  if (!folder.empty()) std::filesystem::create_directories(folder, ignored);
  std::set<std::string> taken;
  for (size_t i = 0; i < outputs.size(); ++i) {
    const std::string& name = program.outputs()[i].name;
    const std::filesystem::path path = folder / file_name(name, taken);
    if (!folder.empty()) write_npy(path, outputs[i]);
    std::cout << strformat("{}: {} {}\n", name, outputs[i],
                           folder.empty() ? preview(outputs[i]) : "in " + path.string());
  }
}

}  // namespace supple::cli

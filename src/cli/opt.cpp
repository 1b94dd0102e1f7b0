// `supple opt`.
#include <iostream>

#include "base/environment.h"
#include "cli/commands.h"
#include "driver/model_file.h"
#include "ir/print.h"
#include "ir/verify.h"

namespace supple::cli {

void opt(const Arguments& arguments) {
  Pipeline pipeline({arguments.options.disabled_passes, read_environment().dump_dir});
  Graph graph = read_model(arguments.model);
  graph = arguments.passes.empty() ? pipeline.simplify(std::move(graph))
                                   : pipeline.run(std::move(graph), arguments.passes);
  supple::verify(graph);
  if (arguments.output.empty()) {
    std::cout << print(graph);
  } else {
    write_model(graph, arguments.output);
  }
}

}  // namespace supple::cli

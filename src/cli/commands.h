// What each subcommand does. They print to standard output, and throw `Error`.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "supple/program.h"

namespace supple::cli {

struct Arguments {
  std::string model;
  Options options;
  std::vector<std::string> inputs;  ///< NAME=FILE.npy
  std::vector<std::string> shapes;  ///< NAME=2x37, or NAME=1..8x8..512
  std::optional<int> samples;       ///< How many shapes to draw.
  std::string output;
  std::vector<std::string> passes;
  double seconds = 1;
  std::string peer;
  std::optional<std::string> json;  ///< A file, or empty for standard output.
  std::string trace;
  std::optional<double> tolerance;
  SaveOptions saving;
  bool checks = false;
};

/// Loads the model, and shows progress meanwhile.
Program load_model(const Arguments& arguments);

void run(const Arguments& arguments);
void bench(const Arguments& arguments);
void explain(const Arguments& arguments);
void verify(const Arguments& arguments);
void convert(const Arguments& arguments);
void opt(const Arguments& arguments);

}  // namespace supple::cli

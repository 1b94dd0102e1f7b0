// What each subcommand does. They print to standard output, and throw `Error`.
#pragma once

#include <string>
#include <vector>

#include "supple/program.h"

namespace supple::cli {

struct Arguments {
  std::string model;
  Options options;
  std::vector<std::string> inputs;  ///< NAME=FILE.npy
  std::vector<std::string> shapes;  ///< NAME=2x37
  std::string output;
  std::vector<std::string> passes;
  double seconds = 1;
  SaveOptions saving;
  bool checks = false;
};

void run(const Arguments& arguments);
void bench(const Arguments& arguments);
void explain(const Arguments& arguments);
void convert(const Arguments& arguments);
void opt(const Arguments& arguments);

}  // namespace supple::cli

// The text form of a graph, `.sir`. `parse.h` reads it back, and docs/sir.md describes it.
#pragma once

#include <functional>
#include <string>

#include "ir/graph.h"

namespace supple {

/// The version that `print` writes, and the newest that `parse` reads.
inline constexpr int sir_version = 1;

struct PrintOptions {
  /// Whether to say where each node and check came from.
  bool origins = false;
  /// If set, takes each large tensor and returns the name of the file that holds its bytes.
  /// Otherwise they are written in the text.
  std::function<std::string(const Tensor&)> store_tensor;
};

std::string print(const Graph& graph, const PrintOptions& options = {});

/// A node's attributes, each led by a comma, as `print` writes them.
std::string print_attributes(const Node& node, const PrintOptions& options = {});

/// The name of an output that was not given one.
std::string default_output_name(size_t position);

}  // namespace supple

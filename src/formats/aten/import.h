// ATen graphs, whether captured or read from an archive, as Supple's.
#pragma once

#include <functional>
#include <set>

#include "formats/aten/model.h"
#include "ir/graph.h"

namespace supple::aten {

struct ImportOptions {
  /// Inputs that become constants, by name.
  std::map<std::string, Tensor> constants;
  /// Gives the function that runs a node in PyTorch. It takes each tensor and symbolic number among
  /// the arguments, and returns those among the results and then the tensors that it changed.
  /// With none, an op that Supple lacks is an error.
  std::function<decltype(HostFunction::run)(const NodeSpec&)> host;
  /// Whether outputs keep the order that PyTorch gives their axes in memory.
  bool keep_layouts = false;
};

struct Imported {
  /// The new value of each input that it changes follows the model's outputs.
  Graph graph;
  std::vector<std::string> changed_inputs;
  /// For each of the model's outputs, the axes by which the graph's is permuted from it.
  std::vector<Axes> layouts;
  /// The graph says nothing of devices, so that any can run it. These are where PyTorch had its
  /// inputs and the model's outputs, and the GPUs on which it had any tensor.
  std::vector<Device> input_devices;
  std::vector<Device> output_devices;
  std::set<int> gpus;
  StorageUse storage_use = StorageUse::none;
  /// By the positions of the graph's inputs.
  std::map<size_t, FixedLayout> fixed_layouts;
  std::vector<std::string> host_ops;
  /// The names of the tensors that are weights, though they may be no parameters: the running
  /// statistics of batch norms, and the parts of quantised weights.
  std::set<std::string> weights;
};

Imported import_model(const Model& model, const ImportOptions& options);

/// Whether Supple runs the op itself, at least in its usual forms. `target` is as
/// "aten.add.Tensor".
bool is_native(std::string_view target);

}  // namespace supple::aten

// A `.supple` file: a model's graph, and what runs it with no compiler on each of some targets.
#pragma once

#include "base/labels.h"
#include "runtime/callable.h"
#include "saved/container.h"

namespace supple::saved {

/// The program for one target. Only the one that is chosen is read.
struct Build {
  std::string target;
  BlobId explanation = 0;
  BlobId weights = 0;
  BlobId routine = 0;
};

/// The file's root.
struct Contents {
  std::vector<TensorInfo> inputs;
  std::vector<TensorInfo> outputs;
  BlobId graph = 0;     ///< `.sir` text, whose files are named by the numbers of their blobs.
  BlobId metadata = 0;  ///< What an ONNX export needs beyond the graph.
  std::vector<Build> builds;
  std::optional<Labels> labels;
  bool has_unread_padding = false;  ///< The builds clear padded positions, and the graph does not.
};

/// Throws if the routine has another framework run an op.
Build add_build(ContainerWriter& file, const Routine& routine, std::string explanation);

/// The pieces of the whole file.
std::vector<MappedFile> finish_program(ContainerWriter& file, const Contents& contents);

/// Errors do not name the file.
struct SavedProgram {
  explicit SavedProgram(MappedFile bytes);

  /// Whether only its graph is of use.
  [[nodiscard]] bool is_outdated() const { return file.version() < oldest_runnable_version; }
  /// The best that the machine can run, or null.
  [[nodiscard]] const Build* find(Target machine) const;
  /// The same, but throws, saying what is missing.
  [[nodiscard]] const Build& choose(Target machine) const;
  /// Null if all its inputs and outputs are numbers.
  [[nodiscard]] std::shared_ptr<const Labels> labels() const {
    return contents.labels ? std::make_shared<const Labels>(*contents.labels) : nullptr;
  }
  /// Fills in a program that has only its machine. Its weights stay mapped.
  void load(Callable& program) const;

  Container file;
  Contents contents;
};

}  // namespace supple::saved

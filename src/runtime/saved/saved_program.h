// A `.supple` file: a model's graph, and what runs it with no compiler on each of some targets.
#pragma once

#include "runtime/routine.h"
#include "runtime/saved/container.h"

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
};

/// Throws if the routine has another framework run an op.
Build add_build(ContainerWriter& file, const Routine& routine, std::string explanation);

/// If it throws, it has written nothing.
void write_program(ContainerWriter& file, const Contents& contents,
                   const std::filesystem::path& path);

/// Errors do not name the file.
struct SavedProgram {
  explicit SavedProgram(MappedFile bytes);

  /// The best that the machine can run. Throws, saying what is missing, if there is none.
  [[nodiscard]] const Build& choose(Target machine) const;
  /// Weights that need no packing stay mapped.
  [[nodiscard]] std::shared_ptr<Routine> load(const Build& build, const Machine& machine) const;

  Container file;
  Contents contents;
};

}  // namespace supple::saved

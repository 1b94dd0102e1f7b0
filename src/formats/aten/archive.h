// The `.pt2` archives that `torch.export.save` writes.
#pragma once

#include "base/files.h"
#include "ir/graph.h"

namespace supple::aten {

/// Reads the archive's graph and raw weights, and nothing that is pickled. The graph's constants
/// are views of the file.
Graph import_archive(const MappedFile& file, const std::filesystem::path& path);

}  // namespace supple::aten

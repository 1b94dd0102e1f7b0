// The files that a model names, such as those of its weights.
#pragma once

#include "base/files.h"

namespace supple {

/// Opens the file at `location`, from the folder of `model`. Once links are followed, it must be in
/// that folder or below it, so that a model from elsewhere cannot have a private file read. If the
/// model is itself a link, the folder that it leads to counts too: a download cache links both
/// files into one store.
MappedFile open_side_file(const std::filesystem::path& model,
                          const std::filesystem::path& location);

}  // namespace supple

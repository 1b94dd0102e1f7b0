// Saying what a file is, when it was taken for a model and is none.
#pragma once

#include "base/fail.h"
#include "base/files.h"

namespace supple {

/// Throws if the bytes are a Git LFS pointer.
void refuse_lfs_pointer(const std::filesystem::path& path, std::string_view bytes);

/// Throws if they are that, or a web page, or weights or a model in a form that we do not read.
void refuse_mistaken_file(const std::filesystem::path& path, std::string_view bytes);

/// Gives `read` the mapped file. If that throws and the file is of such a kind, the error says so
/// instead. The guess can thus never refuse a good file.
template <class Read>
auto read_file(const std::filesystem::path& path, Read read, Sharing sharing = Sharing::none) {
  const MappedFile file = map_file(path, sharing);
  try {
    return read(file);
  } catch (const Error&) {
    refuse_mistaken_file(path, file.bytes);
    throw;
  }
}

}  // namespace supple

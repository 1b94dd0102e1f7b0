// Reading files by mapping them, and writing them atomically.
#pragma once

#include <filesystem>
#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "supple/tensor.h"

namespace supple {

/// A read-only view of a whole file. `owner` keeps it mapped, and may be given to tensors.
struct MappedFile {
  std::string_view bytes;
  std::shared_ptr<const void> owner;
};

MappedFile map_file(const std::filesystem::path& path);
/// Bytes that stand in for a file.
MappedFile in_memory(std::string bytes);

/// Whether the tensor's memory is a mapped file, which may change or vanish under us.
bool is_mapped(const Tensor& tensor);

/// If `tensor` is mapped, drops its file's pages from this process. They come back when read, so
/// calling this after each copy keeps weights from being resident twice.
void release_mapped_pages(const Tensor& tensor);

/// Replaces `path` with `contents`. Readers see the old file or the new one, never a part.
void write_file(const std::filesystem::path& path, std::string_view contents);

struct FileContents {
  std::filesystem::path path;
  std::vector<std::string_view> pieces;
  bool is_synced = false;  ///< Whether it must be on the disk before it replaces the old one.
};

/// The same for several files, none of which is replaced until all are written.
void write_files(std::span<const FileContents> files);

}  // namespace supple

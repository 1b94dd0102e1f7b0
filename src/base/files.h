// Reading files as they are at one moment, and writing them atomically.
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

enum class Sharing : std::uint8_t {
  none,
  /// Processes that map equal files, and that can see each other, share one large copy.
  with_other_processes,
};

/// Maps a copy of the file that nobody writes to, so the file may then be overwritten or cut
/// short. A large copy is a nameless file in the cache's folder, whose pages need not stay in
/// memory. Where there can be none, it is in memory. Throws if the file keeps changing meanwhile.
MappedFile map_file(const std::filesystem::path& path, Sharing sharing = Sharing::none);
/// A copy of the bytes that is like that of a small file.
MappedFile map_bytes(std::string_view bytes);
/// Bytes that stand in for a file.
MappedFile in_memory(std::string bytes);

/// Whether the tensor's memory is part of a mapped file, all of which it keeps alive.
bool is_mapped(const Tensor& tensor);

/// If `tensor` is mapped, drops its file's pages from this process. They come back when read, so
/// calling this after each copy keeps weights from being resident twice.
void release_mapped_pages(const Tensor& tensor);

/// Makes the folder, for its owner alone, unless it is there. A write to it reports any failure.
void make_private_folder(const std::filesystem::path& folder);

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

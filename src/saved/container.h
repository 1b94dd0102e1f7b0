// The outer layer of a `.supple` file: numbered blobs, each aligned and with its own checksum.
// docs/format.md describes the bytes.
#pragma once

#include <map>
#include <optional>

#include "base/files.h"

namespace supple::saved {

/// The version that is written, and the newest that is read.
inline constexpr std::uint32_t format_version = 2;
/// The builds in an older file are not read: its graph is compiled again.
inline constexpr std::uint32_t oldest_runnable_version = 2;

using BlobId = std::size_t;

struct BlobEntry {
  std::size_t offset = 0;
  std::size_t size = 0;
  std::string digest;
};

class ContainerWriter {
 public:
  /// Equal contents are stored once.
  BlobId add(const Tensor& tensor);
  BlobId add(std::string bytes);
  /// The blob that holds a dense tensor already, if one does.
  [[nodiscard]] std::optional<BlobId> find(const Tensor& tensor) const;
  /// The file's bytes, in pieces. `root` is the blob that readers start from.
  [[nodiscard]] std::vector<MappedFile> finish(BlobId root) const;

 private:
  BlobId add(MappedFile blob);

  std::vector<MappedFile> blobs_;
  std::vector<BlobEntry> entries_;
  std::map<std::string, BlobId> by_digest_;
};

class Container {
 public:
  /// Throws if the file is of another kind or a later version, or if its index is damaged.
  explicit Container(MappedFile file);

  /// Reads the blob through to check it, and throws if it is damaged.
  [[nodiscard]] MappedFile blob(BlobId id) const;
  [[nodiscard]] MappedFile root() const { return blob(root_); }
  [[nodiscard]] std::uint64_t version() const { return version_; }
  [[nodiscard]] std::string_view bytes() const { return file_.bytes; }

 private:
  MappedFile file_;
  std::vector<BlobEntry> entries_;
  BlobId root_ = 0;
  std::uint64_t version_ = 0;
};

}  // namespace supple::saved

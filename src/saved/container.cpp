#include "saved/container.h"

#include <array>
#include <cstring>

#include "base/digest.h"
#include "base/memory.h"
#include "saved/records.h"

namespace supple::saved {

auto fields(Is<BlobEntry> auto& x) { return std::tie(x.offset, x.size, x.digest); }

namespace {

constexpr std::array<char, 8> magic = {'\x89', 'S', 'U', 'P', 'P', 'L', 'E', '\n'};

// A fuzzer could not otherwise reach what lies behind the checksums.
#ifdef FUZZING_BUILD_MODE_UNSAFE_FOR_PRODUCTION
constexpr bool checks_digests = false;
#else
constexpr bool checks_digests = true;
#endif

struct Header {
  std::array<char, 8> magic;
  std::uint64_t version;
  std::uint64_t index_offset;
  std::uint64_t index_size;
  std::array<char, 32> index_digest;
};
static_assert(sizeof(Header) == buffer_alignment);

std::string_view checked(std::string_view file, const BlobEntry& entry) {
  if (entry.offset > file.size() || entry.size > file.size() - entry.offset) {
    fail("it is cut short: it has {} bytes, and needs {} from byte {} on", file.size(), entry.size,
         entry.offset);
  }
  const std::string_view bytes = file.substr(entry.offset, entry.size);
  if (entry.offset % buffer_alignment != 0 || (checks_digests && digest(bytes) != entry.digest))
    fail("it is damaged: the {} bytes from byte {} on fail their checksum", entry.size,
         entry.offset);
  return bytes;
}

size_t offset_after(std::span<const BlobEntry> entries) {
  if (entries.empty()) return sizeof(Header);
  return aligned_size(static_cast<int64_t>(entries.back().offset + entries.back().size));
}

}  // namespace

BlobId ContainerWriter::add(MappedFile blob) {
  const auto [entry, is_new] = by_digest_.try_emplace(digest(blob.bytes), blobs_.size());
  if (is_new) {
    entries_.push_back({offset_after(entries_), blob.bytes.size(), entry->first});
    blobs_.push_back(std::move(blob));
  }
  return entry->second;
}

BlobId ContainerWriter::add(const Tensor& tensor) {
  const Tensor dense = tensor.dense();
  return add(MappedFile{std::string_view(dense.data<char>(), dense.byte_count()), dense.owner()});
}

BlobId ContainerWriter::add(std::string bytes) { return add(in_memory(std::move(bytes))); }

std::optional<BlobId> ContainerWriter::find(const Tensor& tensor) const {
  const auto found =
      by_digest_.find(digest(std::string_view(tensor.data<char>(), tensor.byte_count())));
  return found != by_digest_.end() ? std::optional(found->second) : std::nullopt;
}

std::vector<MappedFile> ContainerWriter::finish(BlobId root) const {
  static constexpr std::array<char, buffer_alignment> padding{};
  const std::string index = encode(std::pair(entries_, root));
  Header header{magic, format_version, offset_after(entries_), index.size(), {}};
  digest(index).copy(header.index_digest.data(), header.index_digest.size());
  std::vector pieces = {in_memory({reinterpret_cast<const char*>(&header), sizeof header})};
  for (const MappedFile& blob : blobs_) {
    pieces.push_back(blob);
    pieces.emplace_back().bytes = {padding.data(), -blob.bytes.size() % buffer_alignment};
  }
  pieces.push_back(in_memory(index));
  return pieces;
}

Container::Container(MappedFile file) : file_(std::move(file)) {
  if (!file_.bytes.starts_with(std::string_view(magic.data(), magic.size())))
    fail("it does not start as a .supple file does");
  Header header{};
  if (file_.bytes.size() < sizeof header) fail("it is cut short, at {} bytes", file_.bytes.size());
  std::memcpy(&header, file_.bytes.data(), sizeof header);
  if (header.version < 1 || header.version > format_version) {
    fail("this is version {} of the format, and this Supple reads up to {}", header.version,
         format_version);
  }
  version_ = header.version;
  const std::string stated(header.index_digest.data(), header.index_digest.size());
  std::tie(entries_, root_) = decode<std::pair<std::vector<BlobEntry>, BlobId>>(
      checked(file_.bytes, {header.index_offset, header.index_size, stated}));
}

MappedFile Container::blob(BlobId id) const {
  if (id >= entries_.size()) fail("it is damaged: it has no blob {}", id);
  return {checked(file_.bytes, entries_[id]), file_.owner};
}

}  // namespace supple::saved

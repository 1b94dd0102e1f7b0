#include "driver/disk_cache.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <fstream>
#include <map>
#include <mutex>
#include <utility>

#include "base/digest.h"
#include "base/files.h"
#include "base/integers.h"

namespace supple {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view suffix = ".kernel";
/// Even a small file takes a whole block of the disk.
constexpr int64_t block_bytes = 4096;
/// A process lists the folder each time it has written this fraction of the limit.
constexpr int64_t listings_to_fill = 16;

/// It covers the entry's name too, so that a file under the wrong name is no hit.
std::string checksum(const fs::path& entry, std::string_view image) {
  return digest(entry.filename().string().append(image));
}

/// An entry, or the part of one that a killed process left. The folder may hold others' files too.
bool is_ours(std::string_view name) {
  const size_t digits = name.find_first_not_of("0123456789abcdef");
  return digits == digest("").size() &&
         (name.substr(digits) == suffix ||
          (name.substr(digits).starts_with(suffix) && name.ends_with(".partial")));
}

void trim(const fs::path& folder, int64_t kept_bytes) {
  std::vector<std::tuple<time_t, long, int64_t, std::string>> entries;
  std::error_code error;
  for (fs::directory_iterator next(folder, error), end; next != end; next.increment(error)) {
    struct stat status = {};
    if (!is_ours(next->path().filename().string()) || lstat(next->path().c_str(), &status) != 0)
      continue;
    entries.emplace_back(status.st_mtim.tv_sec, status.st_mtim.tv_nsec,
                         round_up(status.st_size + 1, block_bytes), next->path());
  }
  std::ranges::sort(entries, std::greater());
  for (const auto& [seconds, nanoseconds, bytes, path] : entries) {
    if ((kept_bytes -= bytes) < 0) fs::remove(path, error);
  }
}

/// Counts `bytes` against the room that this process last made, and makes more if that is used up.
void make_room(const fs::path& folder, int64_t bytes, int64_t max_bytes) {
  static std::mutex mutex;
  static std::map<std::pair<fs::path, int64_t>, int64_t> rooms;
  const std::lock_guard lock(mutex);
  int64_t& room = rooms[{folder, max_bytes}];
  if (room < bytes) {
    room = std::max(bytes, max_bytes / listings_to_fill);
    trim(folder, max_bytes - room);
  }
  room -= bytes;
}

}  // namespace

std::string DiskCache::read(const std::string& name) const {
  const fs::path entry = folder_ / (name + std::string(suffix));
  std::error_code error;
  const std::uintmax_t size = fs::file_size(entry, error);
  if (folder_.empty() || error || std::cmp_greater(size, max_bytes_)) return {};
  std::string contents(size, '\0');
  std::ifstream(entry, std::ios::binary).read(contents.data(), std::ssize(contents));
  const size_t line_end = contents.find('\n');
  std::string image = contents.substr(line_end + 1);
  if (contents.substr(0, line_end) != checksum(entry, image)) return {};
  utimensat(AT_FDCWD, entry.c_str(), nullptr, 0);
  return image;
}

void DiskCache::write(const std::string& name, const std::string& image) const {
  const fs::path entry = folder_ / (name + std::string(suffix));
  const std::string contents = checksum(entry, image) + "\n" + image;
  const int64_t bytes = round_up(std::ssize(contents) + 1, block_bytes);
  if (folder_.empty() || bytes > max_bytes_) return;
  make_private_folder(folder_);  // The entries are code that we run.
  make_room(folder_, bytes, max_bytes_);
  try {
    write_file(entry, contents);
  } catch (const Error&) {
    return;  // The next load compiles it again.
  }
}

}  // namespace supple

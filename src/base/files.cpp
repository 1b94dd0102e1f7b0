#include "base/files.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <fstream>
#include <optional>
#include <random>
#include <system_error>
#include <utility>

#include "base/digest.h"
#include "base/environment.h"
#include "base/fail.h"
#include "base/interrupt.h"

namespace supple {
namespace {

/// A file is copied in pieces of this size, and one that is no larger is copied to memory.
constexpr std::size_t piece_bytes = 8 << 20;

/// One that is to be shared is copied to the disk from this size on.
constexpr std::size_t min_shared_bytes = 1 << 20;
constexpr std::string_view list_suffix = ".holders";

class Descriptor {
 public:
  explicit Descriptor(int number) : number_(number) {}
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor() {
    if (number_ >= 0) close(number_);
  }
  [[nodiscard]] int get() const { return number_; }

 private:
  int number_;
};

/// Each holder of a shared copy has a lock on its list, which ends when the mapping or its process
/// does.
void remove_unused_lists(const std::filesystem::path& folder) {
  std::error_code error;
  for (std::filesystem::directory_iterator next(folder, error), end; next != end;
       next.increment(error)) {
    const std::string name = next->path().filename();
    const size_t digits = name.find_first_not_of("0123456789abcdef");
    if (digits != digest("").size() || name.substr(digits) != list_suffix) continue;
    const Descriptor list(open(next->path().c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
    if (list.get() >= 0 && flock(list.get(), LOCK_EX | LOCK_NB) == 0) unlink(next->path().c_str());
  }
}

/// A process's part in a shared copy: the descriptor through which others reach it, and the list in
/// which they find that.
struct Hold {
  Hold(int file, const std::filesystem::path& list_path)
      : copy(fcntl(file, F_DUPFD_CLOEXEC, 0)),
        list(open(list_path.c_str(), O_RDWR | O_CREAT | O_APPEND | O_CLOEXEC | O_NOFOLLOW, 0600)) {}

  Descriptor copy;
  Descriptor list;
};

/// The deleter of a mapping's owner. Its type is what marks a tensor as mapped.
struct Unmap {
  std::size_t length;
  bool is_on_disk;
  std::shared_ptr<const Hold> hold;

  void operator()(const void* start) const { munmap(const_cast<void*>(start), length); }
};

[[noreturn]] void fail_io(std::string_view verb, const std::filesystem::path& path, int code) {
  fail("cannot {} {}: {}", verb, path.string(), std::generic_category().message(code));
}

bool write_all(int file, std::string_view contents) {
  while (!contents.empty()) {
    const ssize_t written = write(file, contents.data(), contents.size());
    if (written < 0 && errno != EINTR) return false;
    if (written > 0) contents.remove_prefix(written);
  }
  return true;
}

MappedFile own(const void* start, Unmap unmap) {
  const std::string_view bytes(static_cast<const char*>(start), unmap.length);
  return {bytes, {start, std::move(unmap)}};
}

std::optional<MappedFile> map_whole(int file, Unmap unmap) {
  const void* start = mmap(nullptr, unmap.length, PROT_READ, MAP_PRIVATE, file, 0);
  return start == MAP_FAILED ? std::nullopt : std::optional(own(start, std::move(unmap)));
}

/// Whether `other` looks like a copy of the same file. A holder's numbers may since have gone to
/// another process or file.
bool is_like(const struct stat& other, const struct stat& ours) {
  return other.st_nlink == 0 && other.st_mode == ours.st_mode && other.st_uid == ours.st_uid &&
         other.st_size == ours.st_size;
}

/// Maps the first copy of `bytes` that any process holds, which may be `copy`. Copies have no name,
/// so that nothing done to the cache's files can reach one. A list named by the digest has the
/// process and the descriptor of each holder.
std::optional<MappedFile> share(int copy, std::string_view bytes,
                                const std::filesystem::path& folder) {
  rlimit descriptors = {};
  struct stat ours = {};
  // Half of the descriptors are left to the program.
  if (getrlimit(RLIMIT_NOFILE, &descriptors) != 0 ||
      std::cmp_greater(copy, descriptors.rlim_cur / 2) || fstat(copy, &ours) != 0)
    return std::nullopt;
  const std::filesystem::path list = folder / digest(bytes).append(list_suffix);
  const std::shared_ptr<const Hold> hold(new Hold(copy, list), [folder](const Hold* ended) {
    delete ended;
    remove_unused_lists(folder);
  });
  if (flock(hold->list.get(), LOCK_SH | LOCK_NB) != 0 ||
      !write_all(hold->list.get(), strformat("{} {}\n", getpid(), hold->copy.get())))
    return std::nullopt;
  std::ifstream holders(list);
  for (int process = 0, number = 0; holders >> process >> number;) {
    const std::string link = strformat("/proc/{}/fd/{}", process, number);
    struct stat status = {};
    if (stat(link.c_str(), &status) != 0 || !is_like(status, ours)) continue;
    const Descriptor held(open(link.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
    if (fstat(held.get(), &status) != 0 || !is_like(status, ours)) continue;
    std::optional<MappedFile> shared = map_whole(held.get(), {bytes.size(), true, hold});
    if (!shared || (status.st_ino != ours.st_ino && shared->bytes != bytes)) continue;
    dup3(held.get(), hold->copy.get(), O_CLOEXEC);
    return shared;
  }
  return std::nullopt;
}

/// Whether a file of this length would leave the disk at least as much, and is within our limit.
bool has_room(int file, std::size_t length) {
  struct statvfs disk = {};
  rlimit limit = {};
  return fstatvfs(file, &disk) == 0 && disk.f_bavail * disk.f_frsize / 2 >= length &&
         getrlimit(RLIMIT_FSIZE, &limit) == 0 && limit.rlim_cur >= length;
}

std::optional<MappedFile> copy_to_disk(int source, std::size_t length, Sharing sharing) {
  const std::filesystem::path folder = read_environment().cache_dir;
  make_private_folder(folder);
  const Descriptor copy(open(folder.c_str(), O_TMPFILE | O_RDWR | O_CLOEXEC, 0400));
  const auto end = static_cast<off_t>(length);
  if (copy.get() < 0 || !has_room(copy.get(), length) || ftruncate(copy.get(), end) != 0)
    return std::nullopt;
  // The holes of a sparse file stay holes.
  for (off_t next = 0; next < end; check_interrupt()) {
    next = lseek(source, next, SEEK_DATA);
    if (next < 0 ? errno == ENXIO : next >= end) break;
    if (next < 0 || lseek(copy.get(), next, SEEK_SET) < 0 ||
        sendfile(copy.get(), source, &next, std::min(piece_bytes, length - next)) <= 0)
      return std::nullopt;
  }
  const std::optional<MappedFile> alone = map_whole(copy.get(), {length, true});
  if (!alone || sharing == Sharing::none) return alone;
  return share(copy.get(), alone->bytes, folder).value_or(*alone);
}

/// Room for a copy of `path`.
MappedFile blank_memory(std::size_t length, const std::filesystem::path& path) {
  void* start = mmap(nullptr, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED) fail_io("read", path, errno);
  madvise(start, length, MADV_HUGEPAGE);  // A hint: it may be refused.
  return own(start, {length, false});
}

/// The copy is shorter than `length` if the file is.
MappedFile copy_to_memory(int source, std::size_t length, const std::filesystem::path& path) {
  MappedFile copy = blank_memory(length, path);
  char* start = const_cast<char*>(copy.bytes.data());
  std::size_t done = 0;
  for (ssize_t count = -1; done < length && count != 0; check_interrupt()) {
    count =
        pread(source, start + done, std::min(piece_bytes, length - done), static_cast<off_t>(done));
    if (count < 0 && errno != EINTR) fail_io("read", path, errno);
    if (count > 0) done += count;
  }
  copy.bytes = copy.bytes.substr(0, done);
  return copy;
}

struct stat status_of(int file, const std::filesystem::path& path) {
  struct stat status = {};
  if (fstat(file, &status) != 0) fail_io("read", path, errno);
  return status;
}

bool is_unchanged(const struct stat& before, const struct stat& after) {
  return before.st_size == after.st_size && before.st_ctim.tv_sec == after.st_ctim.tv_sec &&
         before.st_ctim.tv_nsec == after.st_ctim.tv_nsec;
}

}  // namespace

MappedFile map_file(const std::filesystem::path& path, Sharing sharing) {
  // Without O_NONBLOCK, opening a named pipe would wait for a writer.
  const Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  if (file.get() < 0) fail_io("read", path, errno);
  // Renaming another file over this one counts as a change too, but only once.
  for (int tries_left = 3; tries_left > 0; --tries_left) {
    const struct stat status = status_of(file.get(), path);
    if (!S_ISREG(status.st_mode)) fail("cannot read {}: it is not a regular file", path.string());
    const auto length = static_cast<std::size_t>(status.st_size);
    if (length == 0) return {};
    std::optional<MappedFile> copy;
    if (length > (sharing == Sharing::none ? piece_bytes : min_shared_bytes))
      copy = copy_to_disk(file.get(), length, sharing);
    if (!copy) copy = copy_to_memory(file.get(), length, path);
    if (is_unchanged(status, status_of(file.get(), path))) return *copy;
  }
  fail("cannot read {}: it is being written", path.string());
}

MappedFile map_bytes(std::string_view bytes) {
  if (bytes.empty()) return {};
  const MappedFile copy = blank_memory(bytes.size(), "the bytes");
  bytes.copy(const_cast<char*>(copy.bytes.data()), bytes.size());
  return copy;
}

MappedFile in_memory(std::string bytes) {
  const auto kept = std::make_shared<std::string>(std::move(bytes));
  return {*kept, kept};
}

bool is_mapped(const Tensor& tensor) { return std::get_deleter<Unmap>(tensor.owner()) != nullptr; }

void release_mapped_pages(const Tensor& tensor) {
  const auto* mapping = std::get_deleter<Unmap>(tensor.owner());
  if (mapping != nullptr && mapping->is_on_disk)
    madvise(const_cast<void*>(tensor.owner().get()), mapping->length, MADV_DONTNEED);
}

void make_private_folder(const std::filesystem::path& folder) {
  std::error_code ignored;
  if (std::filesystem::create_directories(folder, ignored))
    std::filesystem::permissions(folder, std::filesystem::perms::owner_all, ignored);
}

void write_file(const std::filesystem::path& path, std::string_view contents) {
  write_files(std::vector<FileContents>{{path, {contents}}});
}

void write_files(std::span<const FileContents> files) {
  std::random_device random;
  std::vector<std::string> partials;
  const auto give_up = [&](const std::filesystem::path& path, int code) {
    for (const std::string& partial : partials) unlink(partial.c_str());
    fail_io("write", path, code);
  };
  for (const auto& [path, pieces, is_synced] : files) {
    // Not the process's id, which is the same in containers that share a folder.
    partials.push_back(strformat("{}.{:x}{:x}.partial", path.string(), random(), random()));
    std::error_code ignored;
    if (std::filesystem::is_directory(path, ignored)) give_up(path, EISDIR);
    const Descriptor file(
        open(partials.back().c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666));
    if (file.get() < 0) give_up(path, errno);
    for (const std::string_view piece : pieces) {
      if (!write_all(file.get(), piece)) give_up(path, errno);
    }
    if (is_synced && fdatasync(file.get()) != 0 && errno != EINVAL) give_up(path, errno);
  }
  for (size_t i = 0; i < files.size(); ++i) {
    if (std::rename(partials[i].c_str(), files[i].path.c_str()) != 0) give_up(files[i].path, errno);
  }
}

}  // namespace supple

#include "base/files.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <random>
#include <system_error>

#include "base/fail.h"

namespace supple {
namespace {

/// The deleter of a mapping's owner. Its type is what marks a tensor as mapped.
struct Unmap {
  std::size_t length;
  void operator()(const void* start) const { munmap(const_cast<void*>(start), length); }
};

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

}  // namespace

MappedFile map_file(const std::filesystem::path& path) {
  // Without O_NONBLOCK, opening a named pipe would wait for a writer.
  const Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  struct stat status = {};
  if (file.get() < 0 || fstat(file.get(), &status) != 0) fail_io("read", path, errno);
  if (!S_ISREG(status.st_mode)) fail("cannot read {}: it is not a regular file", path.string());
  const auto length = static_cast<std::size_t>(status.st_size);
  if (length == 0) return {};
  const void* start = mmap(nullptr, length, PROT_READ, MAP_PRIVATE, file.get(), 0);
  if (start == MAP_FAILED) fail_io("map", path, errno);
  return {{static_cast<const char*>(start), length}, {start, Unmap{length}}};
}

MappedFile in_memory(std::string bytes) {
  const auto kept = std::make_shared<std::string>(std::move(bytes));
  return {*kept, kept};
}

bool is_mapped(const Tensor& tensor) { return std::get_deleter<Unmap>(tensor.owner()) != nullptr; }

void release_mapped_pages(const Tensor& tensor) {
  if (const auto* mapping = std::get_deleter<Unmap>(tensor.owner())) {
    madvise(const_cast<void*>(tensor.owner().get()), mapping->length, MADV_DONTNEED);
  }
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

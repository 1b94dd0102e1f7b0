// The disk cache: its bound, and what it survives.
#include "driver/disk_cache.h"

#include <gtest/gtest.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>

#include "base/digest.h"
#include "base/files.h"
#include "support.h"

namespace supple::test {
namespace {

namespace fs = std::filesystem;

std::string name_of(int number) { return digest(std::to_string(number)); }
std::string image_of(int number) { return std::string(3000, 'x') + std::to_string(number); }

class DiskCaches : public testing::Test {
 public:
  [[nodiscard]] int64_t file_count() const {
    return std::distance(fs::directory_iterator(folder.path()), {});
  }

  /// A process that exits with 0 if `work` returns true.
  static pid_t start(FunctionRef<bool()> work) {
    const pid_t child = fork();
    if (child == 0) _exit(work() ? 0 : 1);
    return child;
  }

  static int status_of(pid_t child) {
    int status = 0;
    waitpid(child, &status, 0);
    return status;
  }

  /// The system stops the write partway, with a signal unless `handler` ignores it.
  [[nodiscard]] int write_with_no_room(void (*handler)(int)) const {
    return status_of(start([&] {
      const rlimit no_core{};
      const rlimit small{1000, 1000};
      setrlimit(RLIMIT_CORE, &no_core);
      setrlimit(RLIMIT_FSIZE, &small);
      std::signal(SIGXFSZ, handler);
      cache.write(name_of(0), image_of(0));
      return true;
    }));
  }

  const TemporaryFolder folder;
  const DiskCache cache{folder.path(), 32L * 4096};
};

TEST_F(DiskCaches, DropWhatWasUsedLongestAgoAndNothingOfOthers) {
  write_file(folder.path() / "notes.kernel", "mine");
  for (int number = 0; number < 100; ++number) {
    cache.write(name_of(number), image_of(number));
    fs::last_write_time(folder.path() / (name_of(number) + ".kernel"),
                        fs::file_time_type::clock::now() - std::chrono::hours(100 - number));
    ASSERT_EQ(cache.read(name_of(0)), image_of(0));
    ASSERT_LE(file_count(), 1 + 32);
  }
  EXPECT_EQ(cache.read(name_of(50)), "");
  EXPECT_EQ(cache.read(name_of(80)), image_of(80));
  EXPECT_TRUE(fs::exists(folder.path() / "notes.kernel"));
}

TEST_F(DiskCaches, SurviveAFullDiskAndAKillMidWrite) {
  EXPECT_EQ(write_with_no_room(SIG_IGN), 0);
  EXPECT_EQ(file_count(), 0);
  EXPECT_TRUE(WIFSIGNALED(write_with_no_room(SIG_DFL)));
  EXPECT_EQ(cache.read(name_of(0)), "");
  const fs::path partial = fs::directory_iterator(folder.path())->path();
  fs::last_write_time(partial, fs::last_write_time(partial) - std::chrono::hours(1));
  for (int number = 0; number < 40; ++number) cache.write(name_of(number), image_of(number));
  EXPECT_FALSE(fs::exists(partial));
}

TEST_F(DiskCaches, GiveConcurrentProcessesWholeEntriesOrNone) {
  std::array<pid_t, 4> children{};
  for (pid_t& child : children) {
    child = start([&] {
      int hits = 0;
      Random random(&child - children.data());
      for (int turn = 0; turn < 1000; ++turn) {
        const auto number = static_cast<int>(random.between(0, 60));
        const std::string image = cache.read(name_of(number));
        if (!image.empty() && image != image_of(number)) return false;
        hits += static_cast<int>(!image.empty());
        cache.write(name_of(number), image_of(number));
      }
      return hits > 100;
    });
  }
  for (const pid_t child : children) EXPECT_EQ(status_of(child), 0);
  EXPECT_LE(file_count(), 32 + 2 * std::ssize(children));
}

}  // namespace
}  // namespace supple::test

#include "cli/progress.h"

#include <unistd.h>

#include <cstdio>

#include "base/clock.h"
#include "base/environment.h"
#include "base/text.h"

namespace supple::cli {

Progress::Progress(std::string label) {
  // The log's lines would land in the middle of ours.
  if (isatty(STDERR_FILENO) != 0 && !logging_is_asked_for())
    thread_ = std::thread(&Progress::show, this, std::move(label));
}

Progress::~Progress() {
  if (!thread_.joinable()) return;
  {
    const std::lock_guard lock(mutex_);
    has_ended_ = true;
  }
  ended_.notify_one();
  thread_.join();
}

void Progress::show(const std::string& label) {
  const Clock::time_point start = Clock::now();
  std::string line;
  std::unique_lock lock(mutex_);
  while (!ended_.wait_for(lock, std::chrono::milliseconds(500), [&] { return has_ended_; })) {
    line = strformat("{}: {:.0f} s", label, seconds_since(start));
    std::fputs(("\r" + line).c_str(), stderr);
  }
  if (!line.empty()) std::fputs(strformat("\r{:{}}\r", "", line.size()).c_str(), stderr);
}

}  // namespace supple::cli

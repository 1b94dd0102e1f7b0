// Showing that long work goes on, to a person and to no file or pipe.
#pragma once

#include <condition_variable>
#include <mutex>
#include <string>
#include <thread>

namespace supple::cli {

/// If standard error is a terminal and it lives for over half a second, it keeps a line there with
/// its label and the time so far. It erases that line as it ends, so print nothing before then.
class Progress {
 public:
  explicit Progress(std::string label);
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress();

 private:
  void show(const std::string& label);

  std::mutex mutex_;
  std::condition_variable ended_;
  bool has_ended_ = false;
  std::thread thread_;
};

/// The result of `work`, which runs under a `Progress`.
template <class Work>
decltype(auto) while_showing(std::string label, Work work) {
  const Progress progress(std::move(label));
  return work();
}

}  // namespace supple::cli

#include "base/log.h"

#include <atomic>
#include <cstdio>

#include "base/environment.h"
#include "base/text.h"

namespace supple {
namespace {

std::atomic<void (*)(const std::string&)> current_sink = log_to_stderr;

}  // namespace

void log_event(const std::string& line) { current_sink.load()(without_controls(line)); }

void log_to_stderr(const std::string& line) {
  if (logging_is_asked_for()) std::fputs(strformat("supple: {}\n", line).c_str(), stderr);
}

void set_log_sink(void (*sink)(const std::string& line)) { current_sink = sink; }

}  // namespace supple

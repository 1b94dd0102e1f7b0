// Saying why each capture and each plan is made.
#pragma once

#include <string>

namespace supple {

/// Gives one line to the sink. The sink may wait for Python's lock, so hold no lock that a call of
/// a program can want.
void log_event(const std::string& line);

/// Writes the line to standard error if `SUPPLE_LOG` is set. It is the first sink.
void log_to_stderr(const std::string& line);

/// Lets a framework take the lines of the whole process.
void set_log_sink(void (*sink)(const std::string& line));

}  // namespace supple

// A timeline of calls and their kernels, in the JSON trace format that Perfetto opens.
#pragma once

#include "base/clock.h"
#include "inspect/json.h"
#include "supple/program.h"

namespace supple::inspect {

class Trace {
 public:
  /// Time counts from now.
  Trace();

  void add(std::string_view name, Clock::time_point start, Clock::time_point end,
           Json details = Json::object());
  /// Makes a call, and adds it with each of its kernels inside it.
  void add_call(const Program& program, const std::vector<Tensor>& inputs);
  [[nodiscard]] std::string text() const;

 private:
  Clock::time_point origin_ = Clock::now();
  Json events_;
};

}  // namespace supple::inspect

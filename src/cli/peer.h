// ONNX Runtime in a Python process of its own, to be timed in turns with Supple.
#pragma once

#include <sys/types.h>

#include "base/temporary_folder.h"
#include "cli/inputs.h"
#include "inspect/json.h"

namespace supple::cli {

/// The seconds of each call, by the position of its inputs.
using Times = std::vector<std::vector<double>>;

/// `peer.py` is the other side.
class Peer {
 public:
  /// Has it load the model, or Supple's export if that is no ONNX file, and make each call once.
  /// Throws with its message if it cannot.
  Peer(const Program& program, const std::filesystem::path& model,
       const std::vector<Inputs>& calls);

  /// Its `version`, `load_ms` and `first_call_ms`.
  [[nodiscard]] const inspect::Json& facts() const { return facts_; }
  /// What it answered for the inputs at this position.
  [[nodiscard]] std::vector<Tensor> results(size_t call) const;
  /// Has it go through the calls for so long, and at least once.
  Times time(double seconds);

 private:
  /// A child that reads and writes lines on its standard input. It ends when that is closed.
  class Process {
   public:
    explicit Process(std::vector<std::string> words);
    Process(const Process&) = delete;
    Process& operator=(const Process&) = delete;
    ~Process();

    /// Sends a line, and waits for one.
    std::string ask(const std::string& line);

   private:
    pid_t id_ = 0;
    int socket_ = -1;
  };

  inspect::Json ask(const inspect::Json& request);

  const Program& program_;
  TemporaryFolder folder_;
  std::optional<Process> process_;
  inspect::Json facts_;
};

}  // namespace supple::cli

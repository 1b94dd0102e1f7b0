#include "cli/peer.h"

#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/environment.h"
#include "base/files.h"
#include "cli/npy.h"
#include "driver/compile.h"
#include "driver/model_file.h"

namespace supple::cli {
namespace {

constexpr std::string_view peer_script =
#include "peer_script.inc"
    ;

}  // namespace

Peer::Process::Process(std::vector<std::string> words) {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0)
    fail("cannot start a process: {}", std::generic_category().message(errno));
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, ends[1], STDIN_FILENO);
  // What it prints must not mix with our results.
  posix_spawn_file_actions_adddup2(&actions, STDERR_FILENO, STDOUT_FILENO);
  std::vector<char*> pointers;
  for (std::string& word : words) pointers.push_back(word.data());
  pointers.push_back(nullptr);
  const int error = posix_spawnp(&id_, pointers[0], &actions, nullptr, pointers.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  close(ends[1]);
  socket_ = ends[0];
  if (error == 0) return;
  close(socket_);
  fail("cannot start {}: {}; SUPPLE_PYTHON names the Python that has onnxruntime", quote(words[0]),
       std::generic_category().message(error));
}

Peer::Process::~Process() {
  close(socket_);
  waitpid(id_, nullptr, 0);
}

std::string Peer::Process::ask(const std::string& line) {
  const std::string request = line + '\n';
  bool is_alive =
      send(socket_, request.data(), request.size(), MSG_NOSIGNAL) == std::ssize(request);
  std::string reply;
  while (is_alive && !reply.ends_with('\n')) {
    std::array<char, 4096> piece{};
    const ssize_t count = read(socket_, piece.data(), piece.size());
    is_alive = count > 0;
    if (is_alive) reply.append(piece.data(), count);
  }
  if (!is_alive) fail("its process ended with no answer");
  return reply;
}

Peer::Peer(const Program& program, const std::filesystem::path& model,
           const std::vector<Inputs>& calls)
    : program_(program) {
  const std::filesystem::path& folder = folder_.path();
  const bool is_exported = format_to_read(model) != Format::onnx;
  const std::filesystem::path file = is_exported ? folder / "model.onnx" : model;
  if (is_exported) program.save(file);
  for (size_t call = 0; call < calls.size(); ++call) {
    for (size_t i = 0; i < calls[call].size(); ++i)
      write_npy(folder / strformat("input-{}-{}.npy", call, i), calls[call][i]);
  }
  write_file(folder / "peer.py", peer_script);
  const std::string python = read_environment().python;
  process_.emplace(
      std::vector<std::string>{python.empty() ? "python3" : python, folder / "peer.py", file});
  const Machine& machine = program.state()->machine;
  facts_ =
      ask({{"calls", calls.size()},
           {"threads", machine.threads},
           {"gpu", machine.device.is_gpu() ? inspect::Json(machine.device.ordinal) : nullptr}});
  facts_["runs_our_export"] = is_exported;
}

inspect::Json Peer::ask(const inspect::Json& request) {
  return at_place([] { return "onnxruntime"; },
                  [&] {
                    inspect::Json reply =
                        inspect::Json::parse(process_->ask(request.dump()), nullptr, false);
                    if (!reply.is_object()) fail("its process gave an answer that is not JSON");
                    if (reply.contains("error")) fail("{}", reply["error"].get<std::string>());
                    return reply;
                  });
}

std::vector<Tensor> Peer::results(size_t call) const {
  std::vector<Tensor> tensors;
  for (size_t i = 0; i < program_.outputs().size(); ++i)
    tensors.push_back(read_npy(folder_.path() / strformat("output-{}-{}.npy", call, i)));
  return tensors;
}

Times Peer::time(double seconds) { return ask({{"seconds", seconds}}).at("times"); }

}  // namespace supple::cli

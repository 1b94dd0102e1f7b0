// `supple bench`.
#include <cmath>
#include <iostream>

#include "base/files.h"
#include "cli/bench_table.h"
#include "cli/peer.h"
#include "cli/progress.h"
#include "driver/explain.h"
#include "inspect/difference.h"
#include "inspect/survey.h"
#include "inspect/trace.h"
#include "supple/stats.h"

namespace supple::cli {
namespace {

using inspect::Json;

/// The engines take turns, so that a machine's changing speed falls on both alike.
constexpr int rounds = 3;
/// Long enough for the other engine's threads to stop spinning.
constexpr auto pause_between_turns = std::chrono::milliseconds(250);
constexpr int traced_passes = 3;

/// Goes through the calls for so long, and at least once, so that the shape changes on each.
Times time_calls(const Program& program, const std::vector<Inputs>& calls, double seconds) {
  std::vector<Tensor> outputs = program(calls[0]);  // The workers wake up.
  Times times(calls.size());
  const Clock::time_point start = Clock::now();
  while (times[0].empty() || seconds_since(start) < seconds) {
    for (size_t i = 0; i < calls.size(); ++i) {
      const Clock::time_point before = Clock::now();
      program.run(calls[i], outputs);
      times[i].push_back(seconds_since(before));
    }
  }
  return times;
}

void append_times(Times& all, const Times& more) {
  all.resize(more.size());
  for (size_t i = 0; i < more.size(); ++i)
    all[i].insert(all[i].end(), more[i].begin(), more[i].end());
}

Json latencies(std::span<const std::vector<double>> times) {
  std::vector<double> all;
  for (const std::vector<double>& some : times) all.insert(all.end(), some.begin(), some.end());
  const auto at = [&](int percent) { return 1000 * inspect::percentile(all, percent); };
  return {{"calls", all.size()}, {"min_ms", at(0)},  {"p50_ms", at(50)},
          {"p90_ms", at(90)},    {"p99_ms", at(99)}, {"max_ms", at(100)}};
}

/// Makes the call once.
Json describe_call(const Program& program, const Inputs& inputs) {
  Json call = {{"inputs", Json::object()}};
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Dims& shape = inputs[i].shape();
    call["inputs"][program.inputs()[i].name] = std::vector(shape.begin(), shape.end());
  }
  const inspect::Profile profile = inspect::take_profile([&] { (void)program(inputs); }, 0);
  if (program.state()->saved) return call;
  const inspect::ArenaLayout arena = inspect::largest_arena(program, profile);
  call["arena_bytes"] = arena.bytes;
  call["live_bytes"] = arena.live_bytes;
  return call;
}

Json compare_with(const Peer& peer, const Program& program, const std::vector<Inputs>& calls) {
  double largest = 0;
  for (size_t i = 0; i < calls.size(); ++i) {
    const auto [share, fault, position] = inspect::compare(program(calls[i]), peer.results(i));
    if (!fault.empty()) {
      return {
          {"difference", nullptr},
          {"mismatch", strformat("our output {} on ({}): {}",
                                 quote(program.outputs()[position].name), join(calls[i]), fault)}};
    }
    largest = std::max(largest, share);
  }
  return {{"difference", largest}, {"mismatch", nullptr}};
}

void add_peer_times(const Times& theirs, Json& results) {
  results["onnxruntime"].update(latencies(theirs));
  double log_sum = 0;
  for (size_t i = 0; i < theirs.size(); ++i) {
    Json& shape = results["shapes"][i];
    shape["onnxruntime"] = latencies({&theirs[i], 1});
    const double ratio =
        shape["onnxruntime"]["p50_ms"].get<double>() / shape["p50_ms"].get<double>();
    shape["speedup"] = ratio;
    log_sum += std::log(ratio);
  }
  results["speedup"] = std::exp(log_sum / static_cast<double>(theirs.size()));
}

void add_times(const Program& program, const std::vector<Inputs>& calls, const Arguments& arguments,
               Json& results) {
  std::optional<Peer> peer;
  if (!arguments.peer.empty()) {
    const Progress progress("starting onnxruntime");
    results["onnxruntime"] = peer.emplace(program, arguments.model, calls).facts();
    results["onnxruntime"].update(compare_with(*peer, program, calls));
  }
  const Progress progress("timing");
  Times ours;
  Times theirs;
  for (int round = 0; round < rounds; ++round) {
    if (peer) std::this_thread::sleep_for(pause_between_turns);
    append_times(ours, time_calls(program, calls, arguments.seconds / rounds));
    if (!peer) continue;
    std::this_thread::sleep_for(pause_between_turns);
    append_times(theirs, peer->time(arguments.seconds / rounds));
  }
  results.update(latencies(ours));
  for (size_t i = 0; i < calls.size(); ++i) results["shapes"][i].update(latencies({&ours[i], 1}));
  if (peer) add_peer_times(theirs, results);
}

}  // namespace

void bench(const Arguments& arguments) {
  inspect::Trace trace;
  const Clock::time_point start = Clock::now();
  const Program program = load_model(arguments);
  const Clock::time_point loaded = Clock::now();
  trace.add("load", start, loaded);
  const std::vector<Inputs> calls = read_or_make_inputs(program, arguments);
  const Clock::time_point before = Clock::now();
  (void)program(calls[0]);
  const double first_seconds = seconds_since(before);
  Json results = {{"model", arguments.model},
                  {"machine", describe_machine(program.state()->machine)},
                  {"load_ms", 1000 * seconds_between(start, loaded)},
                  {"first_call_ms", 1000 * first_seconds},
                  {"kernels_compiled", stats().kernels_compiled},
                  {"kernels_launched", stats().kernels_launched}};
  while_showing("warming up", [&] {
    for (const Inputs& inputs : calls) results["shapes"].push_back(describe_call(program, inputs));
  });
  add_times(program, calls, arguments, results);

  const bool prints_json = arguments.json && arguments.json->empty();
  const std::string json = inspect::json_text(results, 1) + "\n";
  std::cout << (prints_json ? json : bench_table(program, results)) << std::flush;
  if (arguments.json && !prints_json) write_file(*arguments.json, json);
  if (arguments.trace.empty()) return;
  const Progress progress("tracing");
  for (int pass = 0; pass < traced_passes; ++pass) {
    for (const Inputs& inputs : calls) trace.add_call(program, inputs);
  }
  write_file(arguments.trace, trace.text());
}

}  // namespace supple::cli

// Answering the questions that a graph cannot leave open, such as whether `Squeeze` drops an axis.
//
// Each value has one rank, so an import takes one answer and adds a check that it is right. A call
// that fails such a check is served by another import, with the other answer.
#pragma once

#include <map>

#include "ir/graph.h"

namespace supple::onnx {

struct Guess {
  bool answer = false;
  /// Whether to try the other answer if the rest of the model makes no sense under this one.
  bool is_open = false;
  std::string reason;  ///< Of its check. No other guess has the same.
};

/// One import of a model.
struct Reading {
  Graph graph;
  std::vector<Guess> guesses;  ///< In the order in which they were made.
};

/// A call's value for each size of its inputs, by the symbol's name.
using CallSizes = std::map<std::string, int64_t>;

/// `size` in that call, if it follows from those sizes.
std::optional<int64_t> size_in_call(Expr size, const CallSizes& sizes);

struct Question {
  sym::Constraint yes;
  sym::Constraint no;  ///< Holds whenever `yes` does not.
  bool usual = true;
  bool decides_rank = true;
};

/// The guesses of one import.
class Guesser {
 public:
  /// The first answers are `given`, up to the first that `sizes` show to be wrong.
  explicit Guesser(std::vector<bool> given = {}, CallSizes sizes = {})
      : given_(std::move(given)), sizes_(std::move(sizes)) {}

  /// Makes `graph` check the answer. `doubt` says what is in question, without any sizes.
  bool answer(const Question& question, Graph& graph, const std::string& place,
              const std::string& doubt);

  /// The two halves of that, for a check that depends on the answer in some other way.
  bool choose(bool usual, bool is_open);
  void check_last(sym::Constraint constraint, Graph& graph, const std::string& place,
                  std::string doubt);

  [[nodiscard]] const std::vector<Guess>& made() const { return made_; }

  /// How far the import has come, in nodes.
  size_t progress = 0;

 private:
  std::vector<bool> given_;
  CallSizes sizes_;
  std::vector<Guess> made_;
  std::map<std::string, int> uses_;  ///< Of each place and doubt.
};

/// The answers before the guess at `position`, and then the opposite of that one's.
std::vector<bool> answers_against(const std::vector<Guess>& guesses, size_t position);

/// Runs `import`. If that throws, it changes one open guess at a time, and keeps each change that
/// takes the import further. Throws the error of the try that came furthest.
Reading search_guesses(const std::vector<bool>& given, const CallSizes& sizes,
                       FunctionRef<Graph(Guesser&)> import);

}  // namespace supple::onnx

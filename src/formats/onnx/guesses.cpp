#include "formats/onnx/guesses.h"

#include <algorithm>
#include <exception>

#include "base/fail.h"

namespace supple::onnx {

std::optional<int64_t> size_in_call(Expr size, const CallSizes& sizes) {
  const auto is_given = [&](Expr symbol) { return sizes.contains(symbol.node().name); };
  if (!std::ranges::all_of(sym::symbols_in(size), is_given)) return std::nullopt;
  try {
    return sym::substitute(size, [&](Expr symbol) { return Expr(sizes.at(symbol.node().name)); })
        .constant();
  } catch (const Error&) {
    return std::nullopt;  // It overflows or divides by zero, which an earlier check reports.
  }
}

bool Guesser::answer(const Question& question, Graph& graph, const std::string& place,
                     const std::string& doubt) {
  const sym::Constraint yes = sym::simplify(question.yes);
  const sym::Constraint no = sym::simplify(question.no);
  const auto is_settled = [&](const sym::Constraint& it, const sym::Constraint& opposite) {
    return sym::provably_holds(it) || sym::provably_fails(opposite) ||
           std::ranges::count(graph.checks(), it, &sym::Check::constraint) > 0;
  };
  if (is_settled(yes, no)) return true;
  if (is_settled(no, yes)) return false;
  const std::optional<int64_t> lhs = size_in_call(yes.lhs, sizes_);
  const std::optional<int64_t> rhs = size_in_call(yes.rhs, sizes_);
  const bool likely = lhs && rhs ? sym::holds(yes.relation, *lhs, *rhs) : question.usual;
  // The call may not run a region, so its sizes need not make sense there.
  const bool is_sure = lhs && rhs && !graph.is_region();
  if (is_sure && made_.size() < given_.size() && given_[made_.size()] != likely) given_.clear();
  const bool chosen =
      choose(likely, !is_sure && (question.decides_rank || likely != question.usual));
  check_last(chosen ? yes : no, graph, place, doubt);
  return chosen;
}

bool Guesser::choose(bool usual, bool is_open) {
  const bool is_given = made_.size() < given_.size();
  made_.push_back({is_given ? bool{given_[made_.size()]} : usual, is_open && !is_given});
  return made_.back().answer;
}

void Guesser::check_last(sym::Constraint constraint, Graph& graph, const std::string& place,
                         std::string doubt) {
  doubt += ", and the program is compiled for the other case";
  if (const int use = ++uses_[place + doubt]; use > 1) doubt += strformat(" (use {})", use);
  const size_t before = graph.checks().size();
  graph.set_origin(place);
  graph.require(constraint, [&] { return doubt; });
  if (graph.checks().size() > before) made_.back().reason = graph.checks().back().reason;
}

std::vector<bool> answers_against(const std::vector<Guess>& guesses, size_t position) {
  std::vector<bool> answers;
  for (const Guess& guess : std::span(guesses).first(position)) answers.push_back(guess.answer);
  answers.push_back(!guesses[position].answer);
  return answers;
}

Reading search_guesses(const std::vector<bool>& given, const CallSizes& sizes,
                       FunctionRef<Graph(Guesser&)> import) {
  constexpr int max_tries = 32;
  std::exception_ptr furthest_error;
  size_t furthest = 0;
  std::vector<Guess> untried;
  std::vector<bool> answers = given;
  for (int tries = 0; tries < max_tries; ++tries) {
    Guesser guesser(answers, sizes);
    try {
      Graph graph = import(guesser);
      return {std::move(graph), guesser.made()};
    } catch (const Error& error) {
      rethrow_if_internal(error);
      if (!furthest_error || guesser.progress > furthest) {
        furthest_error = std::current_exception();
        furthest = guesser.progress;
        untried = guesser.made();
      }
    }
    while (!untried.empty() && !untried.back().is_open) untried.pop_back();
    if (untried.empty()) break;
    answers = answers_against(untried, untried.size() - 1);
    untried.pop_back();
  }
  std::rethrow_exception(furthest_error);
}

}  // namespace supple::onnx

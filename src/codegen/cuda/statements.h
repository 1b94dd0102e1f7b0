// A kernel's statements as CUDA C++, for one thread, whatever loops they are in.
#pragma once

#include <map>
#include <set>

#include "codegen/cuda/spelling.h"

namespace supple::cuda {

/// Register r is the variable `r{r}`. Between `open_pack` and `close_pack` it is an array, and the
/// first `live` of its elements count.
class StatementWriter {
 public:
  explicit StatementWriter(const Kernel& kernel);

  template <class... Arguments>
  void line(std::string_view pattern, const Arguments&... arguments) {
    add_line(strformat(pattern, arguments...));
  }
  /// Declares a variable of the loop IR, and gives its name.
  std::string define(Expr variable, const std::string& value);
  /// `first` is the variable's value for the pack's first element.
  void open_pack(Expr variable, const std::string& first);
  void close_pack();
  /// Any statement but a loop.
  void write(const Statement& statement);

  /// The element of its buffer that a load or a store touches.
  [[nodiscard]] std::string element(const Statement& access) const;
  /// Has a load give this instead.
  void redirect(const Statement& load, std::string text) {
    redirected_[load.result] = std::move(text);
  }
  /// Moves the blocked sums that `body` adds to into their f64 totals.
  void end_block(std::span<const Statement> body);

  [[nodiscard]] const SizeSpeller& sizes() const { return sizes_; }
  std::string take() { return std::move(text_); }

 private:
  void add_line(std::string_view text);
  [[nodiscard]] bool is_in_pack() const { return lane_variable_ != 0; }
  [[nodiscard]] std::string value(Register name) const;
  [[nodiscard]] std::string each() const;
  [[nodiscard]] std::string condition(const Statement& statement, std::string_view more) const;
  [[nodiscard]] bool is_run(const Statement& access) const;
  [[nodiscard]] std::string first_element(const Statement& access);
  [[nodiscard]] bool is_blocked(const Statement& start) const;
  void assign(const Statement& statement, const std::string& text);
  void fail_if(const Statement& statement, const std::string& is_bad, const std::string& culprit);
  void load(const Statement& statement);
  void store(const Statement& statement);
  void apply(const Statement& statement);
  void check_index(const Statement& statement);
  void finish_reduction(const Statement& statement);

  Grid grid_;
  SizeSpeller sizes_;
  std::string text_;
  size_t depth_ = 0;
  int variable_count_ = 0;
  Expr lane_variable_;
  std::string first_lane_;
  std::set<Register> arrays_;
  /// The variables that are read from data, and whether each differs within the pack.
  std::map<Expr, bool> picks_;
  std::map<Register, const Statement*> accumulators_;
  std::map<Register, std::string> redirected_;
};

}  // namespace supple::cuda

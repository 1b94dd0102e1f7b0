#include "codegen/cuda/statements.h"

#include <algorithm>

#include "sym/context.h"

namespace supple::cuda {

using Kind = Statement::Kind;

StatementWriter::StatementWriter(const Kernel& kernel)
    : grid_(kernel.grid.value()), sizes_(kernel) {}

void StatementWriter::add_line(std::string_view text) {
  if (text.starts_with('}')) --depth_;
  text_.append(2 * depth_, ' ').append(text) += '\n';
  if (text.ends_with('{')) ++depth_;
}

std::string StatementWriter::define(Expr variable, const std::string& value) {
  std::string name = strformat("v{}", variable_count_++);
  line("const Offset {} = {};", name, value);
  sizes_.bind(variable, name);
  return name;
}

void StatementWriter::open_pack(Expr variable, const std::string& first) {
  lane_variable_ = variable;
  first_lane_ = define(variable, first);
  sizes_.bind(variable, first_lane_ + " + e");
  const Expr extent = sym::extent_of(variable);
  if (sym::mod(extent, grid_.pack) == 0) return line("constexpr int live = {};", grid_.pack);
  line("const int live = size::min<Offset>({} - {}, {});", sizes_.offset(extent), first_lane_,
       grid_.pack);
}

void StatementWriter::close_pack() {
  lane_variable_ = 0;
  arrays_.clear();
}

std::string StatementWriter::value(Register name) const {
  return strformat("r{}{}", name, arrays_.contains(name) ? "[e]" : "");
}

std::string StatementWriter::each() const {
  return is_in_pack() ? strformat("EACH({}) ", grid_.pack) : "";
}

/// Where the statement takes effect.
std::string StatementWriter::condition(const Statement& statement, std::string_view more) const {
  std::vector<std::string> parts;
  if (is_in_pack()) parts.emplace_back("e < live");
  if (statement.guard) parts.push_back(value(*statement.guard));
  if (!more.empty()) parts.emplace_back(more);
  return parts.empty() ? "true" : join(parts, " && ");
}

std::string StatementWriter::element(const Statement& access) const {
  return strformat("static_cast<{}{}*>(b{})[{}]", access.kind == Kind::load ? "const " : "",
                   stored_as(access.dtype), access.buffer, sizes_.offset(access.expr));
}

/// Whether a pack's elements are evenly spaced, and all touched or none.
bool StatementWriter::is_run(const Statement& access) const {
  const auto scatters = [&](const auto& pick) {
    return pick.second && sym::contains(access.expr, pick.first);
  };
  return is_in_pack() && grid_.pack > 1 && access.lane_stride &&
         !(access.guard && arrays_.contains(*access.guard)) &&
         std::ranges::none_of(picks_, scatters);
}

std::string StatementWriter::first_element(const Statement& access) {
  sizes_.bind(lane_variable_, first_lane_);
  std::string text =
      strformat("&{}, {}", element(access), sizes_.offset(access.lane_stride.value()));
  sizes_.bind(lane_variable_, first_lane_ + " + e");
  return text;
}

/// A thread that keeps its terms in registers has few of them.
bool StatementWriter::is_blocked(const Statement& start) const {
  return start.blocked && grid_.kept_packs == 0;
}

void StatementWriter::assign(const Statement& statement, const std::string& text) {
  if (!is_in_pack()) return line("const {} r{} = {};", statement.dtype, statement.result, text);
  arrays_.insert(statement.result);
  line("{} r{}[{}];", statement.dtype, statement.result, grid_.pack);
  line("{}{} = {};", each(), value(statement.result), text);
}

void StatementWriter::write(const Statement& statement) {
  switch (statement.kind) {
    case Kind::constant: return assign(statement, literal(statement.number, statement.dtype));
    case Kind::index: return assign(statement, sizes_.wide(statement.expr));
    case Kind::load: return load(statement);
    case Kind::store: return store(statement);
    case Kind::apply: return apply(statement);
    case Kind::check_index: return check_index(statement);
    case Kind::finish_reduction: return finish_reduction(statement);
    case Kind::start_reduction:
      accumulators_[statement.result] = &statement;
      line("{} r{} = {};", statement.dtype, statement.result,
           literal(statement.number, statement.dtype));
      if (is_blocked(statement)) line("f64 total{} = 0;", statement.result);
      return;
    default: SUPPLE_ASSERT(statement.kind == Kind::accumulate);
  }
  const Register sum = statement.operands[0];
  line("{}if (e < live) r{} = op::{}({}, r{});", each(), sum, accumulators_.at(sum)->op,
       value(statement.operands[1]), sum);
}

/// A thread that has failed goes on, as its block may wait for it, but follows no more indices.
void StatementWriter::fail_if(const Statement& statement, const std::string& is_bad,
                              const std::string& culprit) {
  line("{}if ({} && {}) {{", each(), condition(statement, "is_sound"), is_bad);
  line("report(fault, int(site) + {}, {});", statement.failure, culprit);
  line("is_sound = false;");
  line("}}");
}

void StatementWriter::load(const Statement& statement) {
  if (statement.buffer == scratch_buffer)
    return assign(statement, strformat("kept{}[step][e]", statement.result));
  if (redirected_.contains(statement.result))
    return assign(statement, redirected_[statement.result]);
  const bool is_picked = std::ranges::any_of(
      picks_, [&](const auto& pick) { return sym::contains(statement.expr, pick.first); });
  if (!is_run(statement)) {
    return assign(statement,
                  strformat("{} ? {} : {}()", condition(statement, is_picked ? "is_sound" : ""),
                            element(statement), stored_as(statement.dtype)));
  }
  std::string live = is_picked ? "is_sound ? live : 0" : "live";
  if (statement.guard) live = strformat("{} ? ({}) : 0", value(*statement.guard), live);
  line("const auto pack{} = load<{}>({}, {});", statement.result, grid_.pack,
       first_element(statement), live);
  assign(statement, strformat("pack{}.at[e]", statement.result));
}

void StatementWriter::store(const Statement& statement) {
  const std::string stored = value(statement.operands[0]);
  if (statement.buffer == scratch_buffer)
    return line("{}kept{}[step][e] = {};", each(), statement.operands[0], stored);
  if (!is_run(statement)) {
    return line("{}if ({}) {} = {};", each(),
                is_in_pack() ? "is_owner && e < live" : "is_owner && member == 0",
                element(statement), stored);
  }
  line("if (is_owner) {{");
  line("Pack<{}, {}> pack;", stored_as(statement.dtype), grid_.pack);
  line("{}pack.at[e] = {};", each(), stored);
  line("store({}, live, pack);", first_element(statement));
  line("}}");
}

void StatementWriter::apply(const Statement& statement) {
  const std::string first = value(statement.operands[0]);
  if (statement.op == Op::copy) return assign(statement, first);
  if (statement.op == Op::cast)
    return assign(statement, strformat("cast<{}>({})", statement.dtype, first));
  if (statement.can_fail()) fail_if(statement, value(statement.operands[1]) + " == 0", "0");
  assign(statement, strformat("op::{}({})", statement.op,
                              join(statement.operands, ", ",
                                   [&](Register operand) { return value(operand); })));
}

void StatementWriter::check_index(const Statement& statement) {
  const std::string given = value(statement.operands[0]);
  const std::string limit = sizes_.wide(statement.expr);
  assign(statement, statement.wrap ? strformat("{0} < 0 ? {0} + {1} : {0}", given, limit) : given);
  fail_if(statement, strformat("u64({}) >= u64({})", value(statement.result), limit), given);
  if (statement.variable.is_constant()) return;
  sizes_.bind(statement.variable, value(statement.result));
  picks_[statement.variable] = is_in_pack();
}

void StatementWriter::end_block(std::span<const Statement> body) {
  for (const Statement& statement : body) {
    if (statement.kind != Kind::accumulate || !is_blocked(*accumulators_.at(statement.operands[0])))
      continue;
    line("total{0} += r{0};", statement.operands[0]);
    line("r{} = 0;", statement.operands[0]);
  }
}

void StatementWriter::finish_reduction(const Statement& statement) {
  const Statement& start = *accumulators_.at(statement.operands[0]);
  assign(
      statement,
      strformat("fold_along_{}({}, [](auto a, auto b) {{ return op::{}(a, b); }})",
                grid_.mapping == Grid::Mapping::rows ? 'x' : 'y',
                strformat(is_blocked(start) ? "total{0} + r{0}" : "r{0}", start.result), start.op));
}

}  // namespace supple::cuda

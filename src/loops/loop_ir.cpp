#include "loops/loop_ir.h"

#include <algorithm>
#include <unordered_map>

#include "fusion/variables.h"
#include "sym/context.h"

namespace supple {
namespace {

using Kind = Statement::Kind;

class KernelPrinter {
 public:
  explicit KernelPrinter(const Kernel& kernel) {
    for (const Expr size : kernel.sizes) names_.emplace(size, strformat("n{}", names_.size()));
    result_ = strformat("kernel({} buffers; {})\nrows {}\n", kernel.buffer_count,
                        join(kernel.sizes, ", ", [&](Expr size) { return text(size); }),
                        join(kernel.row_variables, ", ", [&](Expr row) {
                          // The runtime alone knows how far the first one goes.
                          return row == kernel.row_variables[0] ? text(row) : bounded(row);
                        }));
    if (kernel.vectors > 1) result_ += strformat("{} vectors in a step\n", kernel.vectors);
    if (const auto& grid = kernel.grid) {
      result_ +=
          strformat("grid {}, packs of {}, {} kept, {} bits\n", static_cast<int>(grid->mapping),
                    grid->pack, grid->kept_packs, kernel.is_wide ? 64 : 32);
      // Here the kernel itself works out how far each variable goes.
      if (!kernel.row_variables.empty()) result_ += bounded(kernel.row_variables[0]) + '\n';
      result_ += strformat("{} by {}\n", text(kernel.rows), text(kernel.columns));
    }
    print(kernel.prologue, "  once ");
    print(kernel.body, "  ");
  }

  std::string take() { return std::move(result_); }

 private:
  std::string text(Expr expr) {
    if (expr.kind() == sym::Kind::sum) {
      // The order of terms follows the numbers of the variables, which mean nothing to the code.
      std::vector<std::string> terms;
      for (const sym::Term& term : expr.node().terms) {
        std::vector<std::string> factors;
        for (const Expr factor : term.factors) {
          const bool is_name =
              factor.kind() == sym::Kind::symbol || factor.kind() == sym::Kind::index;
          factors.push_back(is_name ? text(factor) : "(" + text(factor) + ")");
        }
        if (term.coefficient != 1 || factors.empty())
          factors.push_back(std::to_string(term.coefficient));
        std::ranges::sort(factors);
        terms.push_back(join(factors, "*"));
      }
      std::ranges::sort(terms);
      return join(terms, " + ");
    }
    return to_string(expr, [&](Expr variable) {
      return names_.try_emplace(variable, strformat("i{}", names_.size())).first->second;
    });
  }

  std::string bounded(Expr variable) {
    const std::string name = text(variable);
    return name + " < " + text(sym::extent_of(variable));
  }

  std::string element(const Statement& access) {
    const std::string offset = text(access.expr);
    const std::string lanes = access.lane_stride ? " by " + text(*access.lane_stride) : "";
    const std::string buffer =
        access.buffer == scratch_buffer ? "scratch" : strformat("b{}", access.buffer);
    return strformat("{}[{}{}]", buffer, offset, lanes);
  }

  std::string action(const Statement& s) {
    switch (s.kind) {
      case Kind::constant: return number_text(s.number, is_float(s.dtype) ? DType::f64 : s.dtype);
      case Kind::index: return "index " + text(s.expr);
      case Kind::load: return "load " + element(s);
      case Kind::store: return "store " + element(s);
      case Kind::prefetch:
        return strformat("prefetch {} {} at {}", s.dtype, element(s), text(s.variable));
      case Kind::apply: return std::string(to_string(s.op));
      case Kind::check_index: {
        const std::string name = text(s.variable);
        return strformat("check {} < {}{}", name, text(s.expr), s.wrap ? " wrap" : "");
      }
      case Kind::reduce: return strformat("reduce {}", s.op);
      case Kind::start_reduction:
        return strformat("start {} {}", s.op, number_text(s.number, s.dtype));
      case Kind::accumulate: return "accumulate";
      case Kind::finish_reduction: return "finish";
      case Kind::loop: break;
    }
    const std::string loop =
        s.over_columns ? "columns " + text(s.variable) : "loop " + bounded(s.variable);
    return s.lane_multiple > 1 ? strformat("{} in {}s", loop, s.lane_multiple) : loop;
  }

  void print(const std::vector<Statement>& statements, const std::string& indent) {
    for (const Statement& s : statements) {
      result_ += indent;
      if (s.result >= 0) result_ += strformat("r{}: {} = ", s.result, s.dtype);
      result_ += action(s);
      for (const Register operand : s.operands) result_ += strformat(" r{}", operand);
      if (s.guard) result_ += strformat(" if r{}", *s.guard);
      if (s.failure != 0) result_ += strformat(" failure {}", s.failure);
      if (s.vectorized) result_ += " vector";
      if (s.blocked) result_ += " blocked";
      result_ += '\n';
      print(s.body, indent + "  ");
    }
  }

  std::unordered_map<Expr, std::string> names_;
  std::string result_;
};

}  // namespace

std::string to_string(const Kernel& kernel) {
  if (const auto& builtin = kernel.builtin)
    return strformat("builtin {} {} {}\n", builtin->name, builtin->dtype, builtin->op);
  return KernelPrinter(kernel).take();
}

std::vector<ScaledProduct> gather_terms(Expr expr) {
  std::vector<ScaledProduct> gathered;
  for (const sym::Term& term : expr.node().terms) {
    ScaledProduct next{term.coefficient};
    for (const Expr factor : term.factors) {
      if (has_variables(factor)) {
        next.factors.push_back(factor);
      } else {
        next.scale = next.scale * factor;
      }
    }
    const auto same = std::ranges::find(gathered, next.factors, &ScaledProduct::factors);
    if (same == gathered.end()) {
      gathered.push_back(std::move(next));
    } else {
      same->scale = same->scale + next.scale;
    }
  }
  return gathered;
}

}  // namespace supple

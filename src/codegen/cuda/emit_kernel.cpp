// Deals a kernel's loops out to threads. Each thread learns whether it `is_owner` of work that it
// should store, and which `member` of its team it is.
#include "codegen/cuda/emit_kernel.h"

#include <algorithm>

#include "codegen/cuda/statements.h"
#include "loops/grid_schedule.h"
#include "sym/context.h"

namespace supple::cuda {
namespace {

using Kind = Statement::Kind;
using Mapping = Grid::Mapping;

/// The terms of a blocked sum between moves to f64.
constexpr int block_terms = 128;
/// As many as fit in a block's shared memory, of any dtype.
constexpr int max_tiles = 4;

class KernelEmitter {
 public:
  explicit KernelEmitter(const Kernel& kernel)
      : kernel_(kernel), grid_(kernel.grid.value()), out_(kernel) {}

  std::string emit() {
    out_.line("using Offset = {};", kernel_.is_wide ? "i64" : "i32");
    out_.line("SUPPLE_KERNEL({}) {{", parameters());
    out_.line("bool is_sound = true;");
    switch (grid_.mapping) {
      case Mapping::elements: elements(); break;
      case Mapping::tiles: tiles(); break;
      case Mapping::rows: cells('x', 'y'); break;
      case Mapping::columns: cells('y', 'x');
    }
    out_.line("}}");
    return out_.take();
  }

 private:
  [[nodiscard]] std::string parameters() const {
    std::string text;
    for (int i = 0; i < kernel_.buffer_count; ++i) text += strformat("void* __restrict__ b{}, ", i);
    for (size_t i = 0; i < kernel_.sizes.size(); ++i) text += strformat("i64 n{}, ", i);
    return text + "Fault* fault, i64 site";
  }

  [[nodiscard]] std::string extent(Expr variable) const {
    return out_.sizes().offset(sym::extent_of(variable));
  }

  [[nodiscard]] std::string pieces(Expr variable, int length) const {
    return length == 1 ? extent(variable)
                       : strformat("size::quotient<Offset>({} + {}, {})", extent(variable),
                                   length - 1, length);
  }

  /// Takes from `rest` the start of one of the variable's pieces of `length`.
  [[nodiscard]] std::string next_piece(Expr variable, int length, bool is_outermost) const {
    const std::string piece =
        is_outermost ? "rest" : strformat("size::peel(rest, {})", pieces(variable, length));
    return length == 1 ? piece : strformat("{} * {}", piece, length);
  }

  void define_from_rest(std::span<const Expr> variables) {
    for (size_t i = variables.size(); i-- > 0;)
      out_.define(variables[i], next_piece(variables[i], 1, i == 0));
  }

  /// The body of a pointwise kernel, whose loop over the columns is cut down to the pack at
  /// `column`.
  void write_pointwise() {
    out_.line("constexpr bool is_owner = true;");
    out_.line("constexpr int member = 0;");
    for (const Statement& statement : kernel_.body)
      statement.kind == Kind::loop ? write_pack(statement, "column") : out_.write(statement);
  }

  void write_pack(const Statement& loop, const std::string& first) {
    out_.open_pack(loop.variable, first);
    for (const Statement& statement : loop.body) out_.write(statement);
    out_.close_pack();
  }

  void elements() {
    out_.line("Offset rest = thread_number();");
    out_.line("if (rest >= {}) return;", out_.sizes().offset(kernel_.rows));
    if (const Statement& last = kernel_.body.back(); last.kind == Kind::loop)
      out_.line("const Offset column = {};",
                next_piece(last.variable, grid_.pack, kernel_.row_variables.empty()));
    define_from_rest(kernel_.row_variables);
    write_pointwise();
  }

  /// Whether a load runs contiguously down the rows, and can be made before any other statement.
  [[nodiscard]] bool is_transposed(const Statement& statement, Expr column) const {
    if (statement.kind != Kind::load || statement.guard) return false;
    bool is_direct = true;
    sym::for_each_atom(statement.expr, [&](Expr atom) {
      if (atom.kind() == sym::Kind::index && atom != column &&
          std::ranges::count(kernel_.row_variables, atom) == 0)
        is_direct = false;
    });
    return is_direct && sym::coefficient(statement.expr, kernel_.row_variables.back()) == Expr(1);
  }

  void tiles() {
    constexpr int side = Grid::tile_side;
    const std::span<const Expr> rows = kernel_.row_variables;
    const Statement& loop = kernel_.body.back();
    out_.line("Offset rest = blockIdx.x;");
    out_.line("const Offset left = {};", next_piece(loop.variable, side, false));
    out_.line("const Offset top = {};", next_piece(rows.back(), side, rows.size() == 1));
    define_from_rest(rows.first(rows.size() - 1));
    const auto for_each_place = [&](const std::string& down, const std::string& across,
                                    FunctionRef<void()> write) {
      out_.line("#pragma unroll");
      out_.line("for (int step = 0; step < {}; ++step) {{", side / Grid::tile_rows_at_once);
      out_.line("const int x = threadIdx.x, y = threadIdx.y + step * {};", Grid::tile_rows_at_once);
      out_.line("const Offset column = left + {};", across);
      const std::string row = out_.define(rows.back(), "top + " + down);
      out_.line("if ({} >= {} || column >= {}) continue;", row, extent(rows.back()),
                extent(loop.variable));
      write();
      out_.line("}}");
    };

    std::vector<const Statement*> loads;
    for (const Statement& statement : loop.body) {
      if (!is_transposed(statement, loop.variable) || loads.size() == max_tiles) continue;
      loads.push_back(&statement);
      // The spare column spreads a column of the tile over the banks.
      out_.line("__shared__ {} tile{}[{}][{}];", stored_as(statement.dtype), statement.result, side,
                side + 1);
      out_.redirect(statement, strformat("tile{}[x][y]", statement.result));
    }
    for_each_place("x", "y", [&] {
      out_.define(loop.variable, "column");
      for (const Statement* load : loads)
        out_.line("tile{}[y][x] = {};", load->result, out_.element(*load));
    });
    out_.line("__syncthreads();");
    for_each_place("y", "x", [&] { write_pointwise(); });
  }

  /// A team past the last cell repeats it, so that all threads reach each barrier.
  void cells(char along, char across) {
    const std::string count = out_.sizes().offset(kernel_.rows);
    out_.line("const Offset member = threadIdx.{0}, team = blockDim.{0};", along);
    out_.line("const Offset cell = Offset(blockIdx.x) * blockDim.{0} + threadIdx.{0};", across);
    out_.line("const bool is_owner = cell < {};", count);
    out_.line("Offset rest = is_owner ? cell : {} - 1;", count);
    define_from_rest(kernel_.row_variables);
    std::map<Register, DType> kept;
    for_each_statement(kernel_.body, [&](const Statement& statement) {
      if (statement.kind == Kind::store && statement.buffer == scratch_buffer)
        kept[statement.operands[0]] = statement.dtype;
    });
    for (const auto& [name, dtype] : kept)
      out_.line("{} kept{}[{}][{}];", dtype, name, grid_.kept_packs, grid_.pack);
    for (const Statement& statement : kernel_.body)
      statement.kind == Kind::loop ? write_pass(statement) : out_.write(statement);
  }

  /// The team's members take the packs of a nest of loops in turn.
  void write_pass(const Statement& outermost) {
    const std::vector<const Statement*> loops = nest_of(outermost);
    const Statement& innermost = *loops.back();
    std::vector<Expr> outer;
    std::string packs = pieces(innermost.variable, grid_.pack);
    for (const Statement* loop : std::span(loops).first(loops.size() - 1)) {
      outer.push_back(loop->variable);
      packs += " * " + extent(loop->variable);
    }
    if (grid_.kept_packs > 0) {
      out_.line("#pragma unroll");
      out_.line("for (int step = 0; step < {}; ++step) {{", grid_.kept_packs);
      out_.line("Offset rest = member + step * team;");
      out_.line("if (rest >= {}) continue;", packs);
    } else {
      out_.line(
          "for (Offset step = 0, turn = member, end = {}; turn < end; ++step, turn += team) {{",
          packs);
      out_.line("Offset rest = turn;");
    }
    out_.line("const Offset first = {};",
              next_piece(innermost.variable, grid_.pack, outer.empty()));
    define_from_rest(outer);
    write_pack(innermost, "first");
    if (innermost.blocked && grid_.kept_packs == 0) {
      out_.line("if ((step + 1) % {} == 0) {{", block_terms / grid_.pack);
      out_.end_block(innermost.body);
      out_.line("}}");
    }
    out_.line("}}");
  }

  const Kernel& kernel_;
  Grid grid_;
  StatementWriter out_;
};

std::string emit_builtin(const library::Builtin& builtin) {
  const std::string combined = builtin.op == Op::copy ? "b" : strformat("op::{}(a, b)", builtin.op);
  return strformat(
      "using Element = {};\ntemplate <class T> T combine(T a, T b) {{ return {}; }}\n#include "
      "\"{}.cuh\"\n",
      builtin.dtype, combined, builtin.name);
}

}  // namespace

std::string emit_kernel(const Kernel& kernel) {
  return "#include \"kernel.cuh\"\n" +
         (kernel.builtin ? emit_builtin(*kernel.builtin) : KernelEmitter(kernel).emit());
}

}  // namespace supple::cuda

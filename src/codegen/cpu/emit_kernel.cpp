#include "codegen/cpu/emit_kernel.h"

#include <llvm/IR/Module.h>

#include <algorithm>
#include <numeric>
#include <ranges>
#include <unordered_set>

#include "codegen/cpu/emit_access.h"
#include "codegen/cpu/emit_elementwise.h"
#include "runtime/kernel_abi.h"
#include "sym/context.h"

namespace supple {
namespace {

using Kind = Statement::Kind;

/// The steps of a blocked sum between moves to f64.
constexpr int64_t block_steps = 128;

/// How many vectors a vector loop takes in each turn.
int ways_to_run(const Statement& loop) {
  int sums = 0;
  int work = 0;
  for (const Statement& s : loop.body) {
    sums += static_cast<int>(s.kind == Kind::accumulate);
    const bool is_slow = has_trait(s.op, trait::costly) || s.kind == Kind::loop || s.guard ||
                         s.can_fail() || (s.is_access() && s.lane_stride != Expr(1));
    work += is_slow ? 100 : static_cast<int>(s.kind != Kind::prefetch);
  }
  if (sums == 0 || work > 10) return 1;
  return work > 3 ? 2 : 4;
}

/// The registers of each f32 `exp` that is read only to have 1 added, as in a sigmoid.
/// The `exp` then gives the sum, which spares it the care for underflow.
std::unordered_set<Register> exps_plus_one(const Kernel& kernel) {
  std::unordered_set<Register> ones;
  std::unordered_set<Register> found;
  std::unordered_set<Register> used_otherwise;
  const auto visit = [&](const Statement& s) {
    if (s.kind == Kind::constant && s.dtype == DType::f32 && as_real(s.number) == 1)
      ones.insert(s.result);
    if (s.kind == Kind::apply && s.op == Op::exp && s.dtype == DType::f32) found.insert(s.result);
    const bool adds_one = s.kind == Kind::apply && s.op == Op::add &&
                          (ones.contains(s.operands[0]) || ones.contains(s.operands[1]));
    if (!adds_one) used_otherwise.insert(s.operands.begin(), s.operands.end());
  };
  for_each_statement(kernel.prologue, visit);
  for_each_statement(kernel.body, visit);
  std::erase_if(found, [&](Register exp) { return used_otherwise.contains(exp); });
  return found;
}

class KernelEmitter {
 public:
  KernelEmitter(llvm::Function& function, Isa isa, int vectors)
      : b_(function, isa, vectors),
        access_(b_),
        elementwise_(b_, function.getArg(3)),
        function_(function) {}

  void emit(const Kernel& kernel) {
    exps_plus_one_ = exps_plus_one(kernel);
    const auto argument = [&](unsigned array, llvm::Type* type, size_t position) {
      return b_.CreateLoad(type, b_.CreateConstGEP1_64(type, function_.getArg(array), position));
    };
    for (int i = 0; i < kernel.buffer_count; ++i) buffers_[i] = argument(0, b_.getPtrTy(), i);
    for (size_t i = 0; i < kernel.sizes.size(); ++i)
      access_.bind(kernel.sizes[i], argument(1, b_.getInt64Ty(), i));
    const auto bound = [&](size_t offset) {
      return b_.CreateLoad(b_.getInt64Ty(), range_field(offset));
    };
    buffers_[scratch_buffer] =
        b_.CreateLoad(b_.getPtrTy(), range_field(offsetof(KernelRange, scratch)));
    column_begin_ = bound(offsetof(KernelRange, column_begin));
    column_end_ = bound(offsetof(KernelRange, column_end));
    llvm::Value* row_begin = bound(offsetof(KernelRange, row_begin));
    llvm::Value* row_end = bound(offsetof(KernelRange, row_end));

    emit(kernel.prologue);

    // The variables count like an odometer, as dividing for each row would cost more than a short
    // one.
    const std::vector<Expr>& variables = kernel.row_variables;
    std::vector<llvm::AllocaInst*> counters(variables.size());
    std::vector<llvm::Value*> extents(variables.size());
    llvm::Value* rest = row_begin;
    for (size_t i = variables.size(); i-- > 0;) {
      counters[i] = b_.variable(b_.getInt64Ty());
      extents[i] = i > 0 ? access_.evaluate(sym::extent_of(variables[i])) : nullptr;
      b_.CreateStore(i > 0 ? b_.CreateURem(rest, extents[i]) : rest, counters[i]);
      if (i > 0) rest = b_.CreateUDiv(rest, extents[i]);
    }
    b_.loop(row_begin, row_end, 1, [&](llvm::Value* /*row*/) {
      llvm::Value* carry = b_.getInt64(1);
      for (size_t i = variables.size(); i-- > 0;) {
        llvm::Value* now = b_.read(counters[i]);
        access_.bind(variables[i], now);
        llvm::Value* next = b_.CreateAdd(now, carry);
        llvm::Value* wraps = i > 0 ? b_.CreateICmpEQ(next, extents[i]) : b_.getFalse();
        b_.CreateStore(b_.CreateSelect(wraps, b_.getInt64(0), next), counters[i]);
        carry = b_.CreateZExt(wraps, b_.getInt64Ty());
      }
      emit(kernel.body);
    });
    b_.CreateRet(b_.getInt32(0));
  }

 private:
  struct Accumulator {
    const Statement* start = nullptr;
    llvm::AllocaInst* lanes = nullptr;
    llvm::AllocaInst* wide_lanes = nullptr;  ///< Of a blocked sum.
  };

  llvm::Value* range_field(size_t offset) {
    return b_.CreateConstGEP1_64(b_.getInt8Ty(), function_.getArg(2), offset);
  }

  llvm::Value* operand(const Statement& statement, size_t position) {
    return registers_.at(statement.operands.at(position));
  }

  /// The lanes in which a statement takes effect; null for all.
  llvm::Value* active(const Statement& statement) {
    return b_.both(tail_, statement.guard ? registers_.at(*statement.guard) : nullptr);
  }

  void emit(const std::vector<Statement>& statements) {
    for (const Statement& statement : statements) {
      registers_[statement.result] = emit(statement);
      dtypes_[statement.result] = statement.dtype;
    }
  }

  llvm::Value* emit(const Statement& s) {
    switch (s.kind) {
      case Kind::constant: return b_.constant(s.number, s.dtype);
      case Kind::index: return access_.evaluate(s.expr);
      case Kind::load: return access_.load(s, buffers_.at(s.buffer), active(s));
      case Kind::apply: return apply(s);
      case Kind::check_index: return check_index(s);
      case Kind::finish_reduction: return finish_reduction(s);
      case Kind::store: access_.store(s, buffers_.at(s.buffer), operand(s, 0), tail_); break;
      case Kind::prefetch: prefetch(s); break;
      case Kind::start_reduction: start_reduction(s); break;
      case Kind::accumulate: fold_into(accumulators_.at(s.operands[0]), operand(s, 1)); break;
      default: loop(s);
    }
    return nullptr;
  }

  llvm::Value* apply(const Statement& s) {
    llvm::Value* x = operand(s, 0);
    llvm::Value* y = registers_.at(s.operands.back());
    const DType dtype = dtypes_.at(s.operands[0]);
    if (exps_plus_one_.contains(s.result)) return elementwise_.exp_plus_one(x);
    if (exps_plus_one_.contains(s.operands[0])) return x;
    if (exps_plus_one_.contains(s.operands.back())) return y;
    if (s.op == Op::where) return b_.select(x, operand(s, 1), y);
    if (s.op == Op::cast) return elementwise_.cast(x, dtype, s.dtype);
    if (s.can_fail()) fail_if(s, b_.CreateIsNull(y), b_.getInt64(0));
    return elementwise_.apply(s.op, dtype, x, y);
  }

  void prefetch(const Statement& s) {
    if (tail_ != nullptr) return;
    llvm::Value* index =
        s.operands.empty() ? nullptr : b_.CreateSExtOrTrunc(operand(s, 0), b_.getInt64Ty());
    access_.prefetch(s, buffers_.at(s.buffer), index);
  }

  llvm::Value* check_index(const Statement& s) {
    llvm::Value* given = operand(s, 0);
    llvm::Value* limit = access_.evaluate(s.expr);
    b_.unify(given, limit);
    llvm::Value* index =
        s.wrap ? b_.CreateSelect(b_.CreateIsNeg(given), b_.CreateAdd(given, limit), given) : given;
    fail_if(s, b_.CreateICmpUGE(index, limit), given);
    if (!s.variable.is_constant()) access_.bind(s.variable, index);
    return index;
  }

  /// Returns from the kernel if an active lane is `bad`, reporting the first such lane's `value`.
  void fail_if(const Statement& s, llvm::Value* bad, llvm::Value* value) {
    bad = b_.both(bad, active(s));
    llvm::BasicBlock* failed = b_.new_block();
    llvm::BasicBlock* fine = b_.new_block();
    b_.CreateCondBr(b_.any_lane(bad), failed, fine);
    b_.SetInsertPoint(failed);
    if (Builder::is_vector(value)) {
      value = b_.CreateExtractElement(
          value, b_.CreateBinaryIntrinsic(llvm::Intrinsic::cttz, b_.bits_of(bad), b_.getTrue()));
    }
    b_.CreateStore(value, range_field(offsetof(KernelRange, fault)));
    b_.CreateRet(b_.getInt32(s.failure + 1));
    b_.SetInsertPoint(fine);
  }

  llvm::AllocaInst* filled(Number number, DType dtype) {
    llvm::AllocaInst* lanes = b_.variable(b_.vector_of(b_.type_of(dtype)));
    b_.CreateStore(b_.splat(b_.constant(number, dtype)), lanes);
    return lanes;
  }

  void start_reduction(const Statement& s) {
    accumulators_[s.result] = {&s, filled(s.number, s.dtype),
                               s.blocked ? filled(0.0, DType::f64) : nullptr};
  }

  void fold_into(const Accumulator& accumulator, llvm::Value* value) {
    llvm::Value* before = b_.read(accumulator.lanes);
    // In this order, the test for NaN in a max or a min does not wait for the step before.
    llvm::Value* after =
        elementwise_.apply(accumulator.start->op, accumulator.start->dtype, value, before);
    b_.CreateStore(tail_ == nullptr ? after : b_.select(tail_, after, before), accumulator.lanes);
  }

  void end_block(const Accumulator& accumulator) {
    llvm::Value* sums = b_.read(accumulator.lanes);
    llvm::Value* widened = elementwise_.cast(sums, DType::f32, DType::f64);
    b_.CreateStore(b_.CreateFAdd(b_.read(accumulator.wide_lanes), widened), accumulator.wide_lanes);
    b_.CreateStore(Builder::real_like(sums, 0), accumulator.lanes);
  }

  llvm::Value* finish_reduction(const Statement& s) {
    const Accumulator& accumulator = accumulators_.at(s.operands[0]);
    const bool blocked = accumulator.start->blocked;
    const DType dtype = blocked ? DType::f64 : s.dtype;
    llvm::Value* total = b_.read(blocked ? accumulator.wide_lanes : accumulator.lanes);
    if (s.vectorized) {
      for (int width = b_.lanes() / 2; width > 0; width /= 2) {
        const auto half = [&](int first) {
          std::vector<int> picks(width);
          std::iota(picks.begin(), picks.end(), first);
          return b_.CreateShuffleVector(total, picks);
        };
        llvm::Value* low = half(0);
        total = elementwise_.apply(accumulator.start->op, dtype, low, half(width));
      }
      total = b_.CreateExtractElement(total, uint64_t{0});
    }
    return blocked ? elementwise_.cast(total, DType::f64, s.dtype) : total;
  }

  void loop(const Statement& s) {
    SUPPLE_ASSERT(s.kind == Kind::loop);
    llvm::Value* begin = s.over_columns ? column_begin_ : b_.getInt64(0);
    llvm::Value* end = s.over_columns ? column_end_ : access_.evaluate(sym::extent_of(s.variable));
    if (!s.blocked) return run(s, begin, end);
    const int64_t block = block_steps * (s.vectorized ? b_.lanes() : 1);
    b_.loop(begin, end, block, [&](llvm::Value* first) {
      run(s, first,
          b_.CreateBinaryIntrinsic(llvm::Intrinsic::smin, b_.CreateAdd(first, b_.getInt64(block)),
                                   end));
      for (const Statement& inner : s.body) {
        if (inner.kind != Kind::accumulate) continue;
        const Accumulator& accumulator = accumulators_.at(inner.operands[0]);
        if (accumulator.start->blocked) end_block(accumulator);
      }
    });
  }

  /// A light reduction would wait for each addition before the next, so it takes several vectors in
  /// each turn, with accumulators for each. Returns where those turns end.
  llvm::Value* run_side_by_side(const Statement& s, llvm::Value* begin, llvm::Value* end) {
    const int ways = ways_to_run(s);
    if (ways == 1) return begin;
    std::vector<std::vector<std::pair<Register, llvm::AllocaInst*>>> sets(ways);
    for (const Statement& inner : s.body) {
      if (inner.kind != Kind::accumulate) continue;
      const Accumulator& own = accumulators_.at(inner.operands[0]);
      for (int way = 0; way < ways; ++way) {
        sets[way].emplace_back(inner.operands[0],
                               way == 0 ? own.lanes : filled(own.start->number, own.start->dtype));
      }
    }
    const auto use = [&](int way) {
      for (const auto& [name, lanes] : sets[way]) accumulators_.at(name).lanes = lanes;
    };
    const int64_t turn = int64_t{ways} * b_.lanes();
    llvm::Value* last =
        b_.CreateAdd(begin, b_.CreateAnd(b_.CreateSub(end, begin), b_.getInt64(-turn)));
    b_.loop(begin, last, turn, [&](llvm::Value* first) {
      for (int way = 0; way < ways; ++way) {
        use(way);
        access_.bind_lanes(s.variable, b_.CreateAdd(first, b_.getInt64(int64_t{way} * b_.lanes())));
        emit(s.body);
      }
    });
    use(0);
    for (const auto& set : std::span(sets).subspan(1)) {
      for (const auto& [name, lanes] : set) fold_into(accumulators_.at(name), b_.read(lanes));
    }
    return last;
  }

  /// Runs a loop's body from `begin` to `end`.
  void run(const Statement& s, llvm::Value* begin, llvm::Value* end) {
    const auto step = [&](llvm::Value* position) {
      s.vectorized ? access_.bind_lanes(s.variable, position) : access_.bind(s.variable, position);
      emit(s.body);
    };
    if (!s.vectorized) return b_.loop(begin, end, 1, step);
    llvm::Value* whole_end =
        b_.CreateAdd(begin, b_.CreateAnd(b_.CreateSub(end, begin), b_.getInt64(-b_.lanes())));
    b_.loop(run_side_by_side(s, begin, end), whole_end, b_.lanes(), step);
    if (s.lane_multiple % b_.lanes() == 0) return;
    b_.when(b_.CreateICmpSLT(whole_end, end), [&] {
      llvm::Value* left = b_.CreateTrunc(b_.CreateSub(end, whole_end), b_.getInt32Ty());
      tail_ = b_.CreateICmpSLT(b_.lane_numbers(b_.getInt32Ty()), b_.splat(left));
      step(whole_end);
      tail_ = nullptr;
    });
  }

  Builder b_;
  AccessEmitter access_;
  ElementwiseEmitter elementwise_;
  llvm::Function& function_;
  llvm::Value* column_begin_ = nullptr;
  llvm::Value* column_end_ = nullptr;
  llvm::Value* tail_ = nullptr;  ///< In a vector loop's last step, the lanes that are inside it.
  std::unordered_map<int, llvm::Value*> buffers_;
  std::unordered_map<Register, llvm::Value*> registers_;
  std::unordered_map<Register, DType> dtypes_;
  std::unordered_map<Register, Accumulator> accumulators_;
  std::unordered_set<Register> exps_plus_one_;
};

}  // namespace

void emit_kernel(const Kernel& kernel, Isa isa, llvm::Module& module) {
  llvm::Type* pointer = llvm::PointerType::get(module.getContext(), 0);
  llvm::FunctionType* type = llvm::FunctionType::get(llvm::Type::getInt32Ty(module.getContext()),
                                                     {pointer, pointer, pointer, pointer}, false);
  llvm::Function* function =
      llvm::Function::Create(type, llvm::Function::ExternalLinkage, "kernel", module);
  function->addFnAttr(llvm::Attribute::NoUnwind);
  function->addFnAttr("no-builtins");
  // LLVM otherwise splits 512-bit vectors in two.
  for (const char* attribute : {"prefer-vector-width", "min-legal-vector-width"}) {
    function->addFnAttr(attribute, std::to_string(32 * lanes_of(isa)));
  }
  KernelEmitter(*function, isa, kernel.vectors).emit(kernel);
}

}  // namespace supple

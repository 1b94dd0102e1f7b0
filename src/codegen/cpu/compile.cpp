#include "codegen/cpu/compile.h"

#include <llvm-c/Analysis.h>
#include <llvm-c/Core.h>
#include <llvm-c/Target.h>
#include <llvm-c/TargetMachine.h>
#include <llvm/IR/LegacyPassManager.h>
#include <llvm/IR/Module.h>
#include <llvm/Pass.h>
#include <llvm/Transforms/Scalar.h>
#include <llvm/Transforms/Utils.h>

#include <memory>

#include "codegen/cpu/emit_kernel.h"
#include "codegen/cpu/link.h"

namespace supple {
namespace {

constexpr const char* triple = "x86_64-unknown-linux-gnu";

template <class Opaque>
using Owned = std::unique_ptr<Opaque, void (*)(Opaque*)>;

/// Throws with LLVM's message if `failed`, and frees the message either way.
void check_llvm(LLVMBool failed, char*& message) {
  const Owned<char> owned(std::exchange(message, nullptr), LLVMDisposeMessage);
  if (failed != 0) fail("internal error, please report it: LLVM: {}", owned ? owned.get() : "");
}

LLVMTargetRef x86_target() {
  static LLVMTargetRef target = [] {
    LLVMInitializeX86TargetInfo();
    LLVMInitializeX86Target();
    LLVMInitializeX86TargetMC();
    LLVMInitializeX86AsmPrinter();
    LLVMTargetRef found = nullptr;
    char* message = nullptr;
    check_llvm(LLVMGetTargetFromTriple(triple, &found, &message), message);
    return found;
  }();
  return target;
}

/// The code is vectorised already, so all that is left is to tidy it and hoist invariants.
void optimize(llvm::Module& module) {
  llvm::legacy::PassManager passes;
  passes.add(llvm::createPromoteMemoryToRegisterPass());
  passes.add(llvm::createEarlyCSEPass());
  passes.add(llvm::createCFGSimplificationPass());
  passes.add(llvm::createLICMPass());
  passes.run(module);
}

}  // namespace

std::string compile_kernel(const Kernel& kernel, Isa isa) {
  const Owned<LLVMOpaqueTargetMachine> machine(
      LLVMCreateTargetMachine(x86_target(), triple, isa == Isa::avx512 ? "x86-64-v4" : "x86-64-v3",
                              "", LLVMCodeGenLevelDefault, LLVMRelocPIC, LLVMCodeModelSmall),
      LLVMDisposeTargetMachine);
  const Owned<LLVMOpaqueTargetData> layout(LLVMCreateTargetDataLayout(machine.get()),
                                           LLVMDisposeTargetData);
  llvm::LLVMContext context;
  llvm::Module module("kernel", context);
  module.setTargetTriple(triple);
  LLVMSetModuleDataLayout(llvm::wrap(&module), layout.get());

  emit_kernel(kernel, lanes_of(isa), module);
  char* message = nullptr;
  check_llvm(LLVMVerifyModule(llvm::wrap(&module), LLVMReturnStatusAction, &message), message);
  optimize(module);

  LLVMMemoryBufferRef buffer = nullptr;
  check_llvm(LLVMTargetMachineEmitToMemoryBuffer(machine.get(), llvm::wrap(&module), LLVMObjectFile,
                                                 &message, &buffer),
             message);
  const Owned<LLVMOpaqueMemoryBuffer> object(buffer, LLVMDisposeMemoryBuffer);
  return link_image({LLVMGetBufferStart(buffer), LLVMGetBufferSize(buffer)});
}

}  // namespace supple

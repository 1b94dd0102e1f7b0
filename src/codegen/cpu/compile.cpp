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

#include <map>
#include <memory>
#include <mutex>

#include "codegen/cpu/emit_kernel.h"
#include "codegen/cpu/link.h"

namespace supple {
namespace {

struct Processor {
  const char* triple;
  const char* name;
  LLVMCodeModel code_model;
};

Processor processor_of(Isa isa) {
  // The tiny model reaches constants by their distance alone, so an image needs no page alignment.
  if (isa == Isa::neon) return {"aarch64-unknown-linux-gnu", "generic", LLVMCodeModelTiny};
  return {"x86_64-unknown-linux-gnu", isa == Isa::avx512 ? "x86-64-v4" : "x86-64-v3",
          LLVMCodeModelSmall};
}

template <class Opaque>
using Owned = std::unique_ptr<Opaque, void (*)(Opaque*)>;

/// Throws with LLVM's message if `failed`, and frees the message either way.
void check_llvm(LLVMBool failed, char*& message) {
  const Owned<char> owned(std::exchange(message, nullptr), LLVMDisposeMessage);
  if (failed != 0) fail_internally(strformat("LLVM: {}", owned ? owned.get() : ""));
}

LLVMTargetRef target_of(const char* triple) {
  static std::once_flag once;
  std::call_once(once, [] {
    LLVMInitializeX86TargetInfo();
    LLVMInitializeX86Target();
    LLVMInitializeX86TargetMC();
    LLVMInitializeX86AsmPrinter();
    LLVMInitializeAArch64TargetInfo();
    LLVMInitializeAArch64Target();
    LLVMInitializeAArch64TargetMC();
    LLVMInitializeAArch64AsmPrinter();
  });
  LLVMTargetRef found = nullptr;
  char* message = nullptr;
  check_llvm(LLVMGetTargetFromTriple(triple, &found, &message), message);
  return found;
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

/// Each thread keeps its own, as setting one up takes a good part of a small kernel's time.
LLVMTargetMachineRef machine_for(Isa isa) {
  thread_local std::map<Isa, Owned<LLVMOpaqueTargetMachine>> machines;
  if (!machines.contains(isa)) {
    const auto [triple, name, code_model] = processor_of(isa);
    machines.try_emplace(isa,
                         LLVMCreateTargetMachine(target_of(triple), triple, name, "",
                                                 LLVMCodeGenLevelDefault, LLVMRelocPIC, code_model),
                         LLVMDisposeTargetMachine);
  }
  return machines.at(isa).get();
}

std::string generate(const Kernel& kernel, Isa isa, LLVMCodeGenFileType form) {
  LLVMTargetMachineRef machine = machine_for(isa);
  const Owned<LLVMOpaqueTargetData> layout(LLVMCreateTargetDataLayout(machine),
                                           LLVMDisposeTargetData);
  llvm::LLVMContext context;
  llvm::Module module("kernel", context);
  module.setTargetTriple(processor_of(isa).triple);
  LLVMSetModuleDataLayout(llvm::wrap(&module), layout.get());

  emit_kernel(kernel, isa, module);
  char* message = nullptr;
  check_llvm(LLVMVerifyModule(llvm::wrap(&module), LLVMReturnStatusAction, &message), message);
  optimize(module);

  LLVMMemoryBufferRef buffer = nullptr;
  check_llvm(
      LLVMTargetMachineEmitToMemoryBuffer(machine, llvm::wrap(&module), form, &message, &buffer),
      message);
  const Owned<LLVMOpaqueMemoryBuffer> object(buffer, LLVMDisposeMemoryBuffer);
  return {LLVMGetBufferStart(buffer), LLVMGetBufferSize(buffer)};
}

}  // namespace

std::string compile_kernel(const Kernel& kernel, Isa isa) {
  return link_image(generate(kernel, isa, LLVMObjectFile));
}

std::string kernel_assembly(const Kernel& kernel, Isa isa) {
  return generate(kernel, isa, LLVMAssemblyFile);
}

}  // namespace supple

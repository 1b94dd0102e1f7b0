# The libraries that Supple is built from. apt-packages.txt names Debian's packages for them.

set(advice "On Debian, `make packages` installs it; apt-packages.txt lists all that a build needs.")

find_package(Threads REQUIRED)

# Only the headers of these are used.
set(headers fmt/core.h xxhash.h hwy/highway.h protozero/varint.hpp)

if(is_x86)
  list(APPEND headers cpu_features/cpuinfo_x86.h)
  find_library(cpu_features_library libcpu_features.a)
  if(NOT cpu_features_library)
    message(FATAL_ERROR "The static library of cpu_features was not found. ${advice}")
  endif()
endif()

if(SUPPLE_COMPILER)
  list(APPEND headers CLI/CLI.hpp nlohmann/json.hpp)

  find_package(LLVM 19.1 CONFIG QUIET HINTS /usr/lib/llvm-19)
  if(NOT LLVM_FOUND)
    message(FATAL_ERROR "LLVM 19 was not found. ${advice}")
  endif()
  llvm_map_components_to_libnames(llvm_libraries X86CodeGen X86Desc X86Info AArch64CodeGen AArch64Desc
    AArch64Info ScalarOpts TransformUtils)

  # LLVM's only dependency that a system may lack goes inside the library.
  find_library(zstd_library libzstd.a REQUIRED)
  get_target_property(llvm_needs LLVMSupport INTERFACE_LINK_LIBRARIES)
  list(TRANSFORM llvm_needs REPLACE zstd::libzstd_shared ${zstd_library})
  set_property(TARGET LLVMSupport PROPERTY INTERFACE_LINK_LIBRARIES ${llvm_needs})

  find_package(ZLIB REQUIRED)
  find_library(minizip_library libminizip.a)
  if(NOT minizip_library)
    message(FATAL_ERROR "The static library of minizip was not found. ${advice}")
  endif()
endif()

foreach(header ${headers})
  string(MAKE_C_IDENTIFIER "include_${header}" folder)
  find_path(${folder} ${header})
  if(NOT ${folder})
    message(FATAL_ERROR "The header ${header} was not found. ${advice}")
  endif()
  include_directories(SYSTEM ${${folder}})
endforeach()

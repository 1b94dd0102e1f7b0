# The libraries that Supple is built from. apt-packages.txt names Debian's packages for them.

set(advice "On Debian, `make packages` installs it; apt-packages.txt lists all that a build needs.")

find_package(Threads REQUIRED)

find_package(LLVM 19.1 CONFIG QUIET HINTS /usr/lib/llvm-19)
if(NOT LLVM_FOUND)
  message(FATAL_ERROR "LLVM 19 was not found. ${advice}")
endif()
llvm_map_components_to_libnames(llvm_libraries X86CodeGen X86Desc X86Info ScalarOpts TransformUtils)

find_package(ZLIB REQUIRED)
find_library(minizip_library libminizip.a)
if(NOT minizip_library)
  message(FATAL_ERROR "The static library of minizip was not found. ${advice}")
endif()

# Only the headers of these are used.
foreach(header fmt/core.h xxhash.h hwy/highway.h protozero/pbf_reader.hpp CLI/CLI.hpp
        nlohmann/json.hpp)
  string(MAKE_C_IDENTIFIER "include_${header}" folder)
  find_path(${folder} ${header})
  if(NOT ${folder})
    message(FATAL_ERROR "The header ${header} was not found. ${advice}")
  endif()
  include_directories(SYSTEM ${${folder}})
endforeach()

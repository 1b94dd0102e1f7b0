cmake_minimum_required(VERSION 3.25)

file(STRINGS pyproject.toml version_line REGEX "^version = ")
string(REGEX MATCH "[0-9]+\\.[0-9]+\\.[0-9]+" version "${version_line}")
# LLVM's package file probes for its dependencies in C.
project(supple VERSION ${version} LANGUAGES C CXX)

option(SUPPLE_COMPILER "Build the compiler, and not only the runtime" ON)
option(SUPPLE_TESTS "Build the C++ tests" OFF)
option(SUPPLE_BATCHES "Compile several files at a time, which is quicker from cold" ON)
option(SUPPLE_FUZZ "Build for libFuzzer, which takes Clang" OFF)
set(SUPPLE_SANITIZE "" CACHE STRING "Sanitizers to build with, such as address,undefined")

include(cmake/Settings.cmake)
include(cmake/Dependencies.cmake)

add_subdirectory(src)
if(SKBUILD)
  add_subdirectory(python)
else()
  include(cmake/Install.cmake)
endif()
if(SUPPLE_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()

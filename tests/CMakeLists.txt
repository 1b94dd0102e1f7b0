add_executable(piped runtime/piped.cpp)
target_link_libraries(piped PRIVATE supple::runtime)
add_executable(serve ${PROJECT_SOURCE_DIR}/examples/c/serve.c)
target_link_libraries(serve PRIVATE supple::runtime)
if(NOT SUPPLE_COMPILER)
  return()
endif()

find_package(GTest CONFIG REQUIRED)
include(GoogleTest)

file(GLOB test_sources CONFIGURE_DEPENDS cpp/*.cpp)
add_executable(supple_tests ${test_sources})
compile_in_batches(supple_tests)
set_source_files_properties(cpp/instruction_model_test.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON
  COMPILE_OPTIONS "-march=x86-64-v3;-Og"
  COMPILE_DEFINITIONS "HWY_DISABLE_PCLMUL_AES;HWY_COMPILE_ONLY_STATIC;SUPPLE_ISA=avx2")
# The tests' own code is not worth optimising, and the library that they call is.
target_compile_options(supple_tests PRIVATE -O0)
target_compile_definitions(supple_tests PRIVATE SUPPLE_TESTS_DIR="${CMAKE_CURRENT_SOURCE_DIR}"
  SUPPLE_EMULATOR_DIR="${PROJECT_BINARY_DIR}/emulator")
target_link_libraries(supple_tests PRIVATE supple supple_runtime supple_internals GTest::gmock)
add_subdirectory(emulator)
add_dependencies(supple_tests supple_emulator)
gtest_discover_tests(supple_tests DISCOVERY_MODE PRE_TEST NO_PRETTY_VALUES)

foreach(example embed rms_norm)
  add_executable(${example} ${PROJECT_SOURCE_DIR}/examples/cpp/${example}.cpp)
  target_link_libraries(${example} PRIVATE supple::supple)
endforeach()

# Other builds only compile it, so that it is linted and cannot rot.
if(SUPPLE_FUZZ)
  add_executable(supple_fuzz fuzz/readers.cpp ${PROJECT_SOURCE_DIR}/src/cli/npy.cpp)
  target_link_options(supple_fuzz PRIVATE -fsanitize=fuzzer)
else()
  add_library(supple_fuzz OBJECT fuzz/readers.cpp)
endif()
target_link_libraries(supple_fuzz PRIVATE supple supple_internals)

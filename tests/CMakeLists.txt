find_package(GTest CONFIG REQUIRED)
include(GoogleTest)

file(GLOB test_sources CONFIGURE_DEPENDS cpp/*.cpp)
add_executable(supple_tests ${test_sources})
# The tests' own code is not worth optimising, and the library that they call is.
target_compile_options(supple_tests PRIVATE -O0)
target_compile_definitions(supple_tests PRIVATE SUPPLE_TESTS_DIR="${CMAKE_CURRENT_SOURCE_DIR}"
  SUPPLE_EMULATOR_DIR="${PROJECT_BINARY_DIR}/emulator")
target_link_libraries(supple_tests PRIVATE supple supple_internals GTest::gmock)
add_subdirectory(emulator)
add_dependencies(supple_tests supple_emulator)
gtest_discover_tests(supple_tests DISCOVERY_MODE PRE_TEST NO_PRETTY_VALUES)

foreach(example embed rms_norm)
  add_executable(${example} ${PROJECT_SOURCE_DIR}/examples/cpp/${example}.cpp)
  target_link_libraries(${example} PRIVATE supple::supple)
endforeach()

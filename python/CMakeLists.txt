# The wheel: the extension module, with the library and the command beside it.

find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module
             OPTIONAL_COMPONENTS Development.SABIModule)
find_package(nanobind CONFIG REQUIRED)
# Distributions' DLPack is older than its exchange API, so the header comes from a Python package.
execute_process(
  COMMAND ${Python_EXECUTABLE} -c
          "import importlib.metadata as m; print(m.distribution('apache-tvm-ffi').locate_file('tvm_ffi'))"
  OUTPUT_VARIABLE tvm_ffi_folder OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)

file(GLOB binding_sources CONFIGURE_DEPENDS bindings/*.cpp)
nanobind_add_module(_core STABLE_ABI NOMINSIZE NB_SUPPRESS_WARNINGS NB_DOMAIN supple
                    ${binding_sources})
compile_in_batches(_core)
target_include_directories(_core SYSTEM PRIVATE ${tvm_ffi_folder}/include)
target_link_libraries(_core PRIVATE supple supple_internals ${CMAKE_DL_LIBS})
target_compile_definitions(_core PRIVATE SUPPLE_VERSION="${PROJECT_VERSION}")

set_target_properties(_core supple_cli PROPERTIES INSTALL_RPATH "$ORIGIN")
install(TARGETS _core supple supple_cli LIBRARY DESTINATION . RUNTIME DESTINATION .)

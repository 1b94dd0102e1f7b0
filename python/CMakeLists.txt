# The wheel: the extension module, with the library and the command beside it.

find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module
             OPTIONAL_COMPONENTS Development.SABIModule)
find_package(nanobind CONFIG REQUIRED)

file(GLOB binding_sources CONFIGURE_DEPENDS bindings/*.cpp)
nanobind_add_module(_core STABLE_ABI NOMINSIZE NB_SUPPRESS_WARNINGS NB_DOMAIN supple
                    ${binding_sources})
compile_in_batches(_core)
target_link_libraries(_core PRIVATE supple supple_internals ${CMAKE_DL_LIBS})
target_compile_definitions(_core PRIVATE SUPPLE_VERSION="${PROJECT_VERSION}")

set_target_properties(_core supple_cli PROPERTIES INSTALL_RPATH "$ORIGIN")
install(TARGETS _core supple supple_cli LIBRARY DESTINATION . RUNTIME DESTINATION .)

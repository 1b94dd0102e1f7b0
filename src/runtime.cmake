# All that runs a plan. Its objects go into both libraries.
file(GLOB sources CONFIGURE_DEPENDS base/*.cpp sym/*.cpp kernels/*.cpp kernels/*/*.cpp runtime/*.cpp
     saved/*.cpp)
list(FILTER sources EXCLUDE REGEX kernels/simd/)
add_library(supple_core STATIC ${sources})
compile_in_batches(supple_core)
target_link_libraries(supple_core PRIVATE supple_internals Threads::Threads ${CMAKE_DL_LIBS})

function(add_microkernels isa highway_target)
  add_library(supple_${isa} OBJECT kernels/simd/microkernels.cpp)
  target_link_libraries(supple_${isa} PRIVATE supple_internals)
  target_compile_definitions(supple_${isa} PRIVATE HWY_DISABLE_PCLMUL_AES HWY_COMPILE_ONLY_STATIC
    SUPPLE_ISA=${isa} SUPPLE_MICROKERNELS=${isa}_microkernels SUPPLE_HIGHWAY_TARGET=${highway_target})
  target_compile_options(supple_${isa} PRIVATE -O3 ${ARGN})
  target_link_libraries(supple_core PRIVATE supple_${isa})
endfunction()
if(is_x86)
  target_link_libraries(supple_core PRIVATE ${cpu_features_library})
  add_microkernels(avx2 HWY_AVX2 -march=x86-64-v3)
  add_microkernels(avx512 HWY_AVX3 -march=x86-64-v4)
else()
  # Highway inlines only where the crypto instructions are allowed. None of them is used.
  add_microkernels(neon HWY_NEON -march=armv8-a+crypto)
endif()

if(NOT SKBUILD)
  add_library(supple_runtime SHARED capi/api.cpp capi/service.cpp)
  add_library(supple::runtime ALIAS supple_runtime)
  set_target_properties(supple_runtime PROPERTIES EXPORT_NAME runtime SOVERSION 1)
  target_link_libraries(supple_runtime PRIVATE supple_core supple_internals)
  export_only(supple_runtime runtime_exports.map)
endif()

# Internal headers, for the libraries' parts, their shells and their tests.
add_library(supple_internals INTERFACE)
target_include_directories(supple_internals INTERFACE . ${PROJECT_SOURCE_DIR}/include)

# Gives a shared library the public headers, and hides each symbol that the script does not name.
function(export_only library script)
  target_include_directories(${library} PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
  # The pool's workers outlive any dlclose, hence nodelete.
  target_link_options(${library} PRIVATE
    LINKER:--version-script=${PROJECT_SOURCE_DIR}/cmake/${script}
    LINKER:--gc-sections,--as-needed,-Bsymbolic-functions,-z,nodelete)
endfunction()

include(runtime.cmake)
if(NOT SUPPLE_COMPILER)
  return()
endif()

file(GLOB sources CONFIGURE_DEPENDS ir/*.cpp ops/*.cpp passes/*.cpp passes/*/*.cpp library/*.cpp
     fusion/*.cpp loops/*.cpp plan/*.cpp codegen/cuda/*.cpp
     formats/*/*.cpp formats/*/*/*.cpp driver/*.cpp inspect/*.cpp)
file(GLOB codegen_sources CONFIGURE_DEPENDS codegen/cpu/*.cpp)
file(GLOB cli_sources CONFIGURE_DEPENDS cli/*.cpp)

add_library(supple SHARED ${sources})
add_library(supple::supple ALIAS supple)
target_compile_features(supple PUBLIC cxx_std_20)
target_link_libraries(supple PRIVATE supple_internals $<LINK_LIBRARY:WHOLE_ARCHIVE,supple_core>
  ${minizip_library} ZLIB::ZLIB)
export_only(supple exports.map)

add_library(supple_codegen OBJECT ${codegen_sources})
target_include_directories(supple_codegen SYSTEM PRIVATE ${LLVM_INCLUDE_DIRS})
target_link_libraries(supple_codegen PRIVATE supple_internals)
target_link_libraries(supple PRIVATE supple_codegen ${llvm_libraries})

# The headers that CUDA kernels include go into the library as text.
file(GLOB device_headers CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} codegen/cuda/device/*)
list(APPEND device_headers base/philox.h kernels/cuda/grid.h kernels/cuda/arguments.h)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${device_headers})
foreach(header ${device_headers})
  file(READ ${header} text)
  string(REPLACE codegen/cuda/device/ "" name ${header})
  string(APPEND embedded "Header{\"${name}\", R\"cuda(${text})cuda\"},\n")
endforeach()
file(CONFIGURE OUTPUT cuda_headers.inc CONTENT "@embedded@" @ONLY)
set_source_files_properties(codegen/cuda/compile.cpp PROPERTIES
  INCLUDE_DIRECTORIES ${CMAKE_CURRENT_BINARY_DIR})

# Gives `source` the file `name`.inc, which is `text` as a string literal.
function(embed_text source name text)
  file(CONFIGURE OUTPUT ${name}.inc CONTENT "R\"embedded(@text@)embedded\"\n" @ONLY)
  set_source_files_properties(${source} PROPERTIES INCLUDE_DIRECTORIES ${CMAKE_CURRENT_BINARY_DIR})
endfunction()

# The report is one page, so its style and its scripts go inside it.
file(GLOB page_files CONFIGURE_DEPENDS inspect/page/*)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${page_files} cli/peer.py)
file(READ inspect/page/report.html page)
foreach(file ${page_files})
  cmake_path(GET file FILENAME name)
  file(READ ${file} text)
  string(REPLACE "{{${name}}}" "${text}" page "${page}")
endforeach()
embed_text(inspect/report.cpp report_page "${page}")
file(READ cli/peer.py script)
embed_text(cli/peer.cpp peer_script "${script}")

# Cached code is keyed on every source, so that none that decides a kernel's code can be left out.
file(GLOB_RECURSE all_sources CONFIGURE_DEPENDS * ../include/* ../cmake/*)
add_custom_command(OUTPUT generator_id.cpp DEPENDS ${all_sources} VERBATIM
  COMMAND ${CMAKE_COMMAND} -DROOT=${PROJECT_SOURCE_DIR} -DLLVM=${LLVM_PACKAGE_VERSION}
          -DOUTPUT=generator_id.cpp -P ${PROJECT_SOURCE_DIR}/cmake/GeneratorId.cmake)
add_library(supple_generator_id OBJECT ${CMAKE_CURRENT_BINARY_DIR}/generator_id.cpp)
target_link_libraries(supple PRIVATE supple_generator_id)

set_source_files_properties(formats/onnx/export/export.cpp PROPERTIES
  COMPILE_DEFINITIONS SUPPLE_VERSION="${PROJECT_VERSION}")

add_executable(supple_cli ${cli_sources})
set_target_properties(supple_cli PROPERTIES OUTPUT_NAME supple)
target_compile_definitions(supple_cli PRIVATE SUPPLE_VERSION="${PROJECT_VERSION}")
target_link_libraries(supple_cli PRIVATE supple supple_internals)

foreach(target supple supple_codegen supple_cli)
  compile_in_batches(${target})
endforeach()

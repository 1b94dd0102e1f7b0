# One library stands in for NVIDIA's four. Tests put its folder in SUPPLE_CUDA_PATH.
set(folder ${PROJECT_BINARY_DIR}/emulator)
add_library(supple_emulator MODULE blas.cpp compiler.cpp dnn_backend.cpp dnn_convolution.cpp
            driver.cpp gpu.cpp threads.cpp)
set_target_properties(supple_emulator PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${folder})
target_compile_options(supple_emulator PRIVATE -O1 -fno-sanitize=all)
target_compile_definitions(supple_emulator PRIVATE SUPPLE_ROOT="${PROJECT_SOURCE_DIR}"
  SUPPLE_HOST_COMPILER="${CMAKE_CXX_COMPILER}")
target_link_libraries(supple_emulator PRIVATE supple_internals ${CMAKE_DL_LIBS})
target_link_options(supple_emulator PRIVATE LINKER:-Bsymbolic)

file(MAKE_DIRECTORY ${folder})
foreach(name libcuda.so.1 libnvrtc.so.13 libcublasLt.so.13 libcudnn.so.9)
  file(CREATE_LINK libsupple_emulator.so ${folder}/${name} SYMBOLIC)
endforeach()

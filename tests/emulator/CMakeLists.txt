# One library stands in for NVIDIA's four. Tests put its folder in SUPPLE_CUDA_PATH.
set(folder ${PROJECT_BINARY_DIR}/emulator)
add_library(supple_emulator MODULE blas.cpp compiler.cpp dnn_backend.cpp dnn_convolution.cpp
            dnn_graphs.cpp driver.cpp gpu.cpp real_dnn.cpp real_library.cpp threads.cpp)
set_target_properties(supple_emulator PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${folder})
target_compile_options(supple_emulator PRIVATE -O1 -fno-sanitize=all)
target_compile_definitions(supple_emulator PRIVATE SUPPLE_ROOT="${PROJECT_SOURCE_DIR}"
  SUPPLE_HOST_COMPILER="${CMAKE_CXX_COMPILER}")
target_link_libraries(supple_emulator PRIVATE supple_internals ${CMAKE_DL_LIBS})
target_link_options(supple_emulator PRIVATE LINKER:-Bsymbolic)

# The real cuDNN links to a driver, by this name.
add_library(supple_idle_driver SHARED idle_driver.c)
set_target_properties(supple_idle_driver PROPERTIES OUTPUT_NAME cuda SOVERSION 1
  LIBRARY_OUTPUT_DIRECTORY ${folder}/idle)
add_dependencies(supple_emulator supple_idle_driver)
target_compile_definitions(supple_emulator PRIVATE SUPPLE_IDLE_DRIVER="${folder}/idle/libcuda.so.1")

file(MAKE_DIRECTORY ${folder})
foreach(name libcuda.so.1 libnvrtc.so.13 libcublasLt.so.13 libcudnn.so.9)
  file(CREATE_LINK libsupple_emulator.so ${folder}/${name} SYMBOLIC)
endforeach()

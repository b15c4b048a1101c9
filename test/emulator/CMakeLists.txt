# The CUDA kernels' own source, compiled for the host.
set_source_files_properties(${CUDA_SOURCES} PROPERTIES
  LANGUAGE CXX
  COMPILE_OPTIONS "-include;${CMAKE_CURRENT_SOURCE_DIR}/emulator.h;-O1;-Wno-unknown-pragmas;-Wno-unused")
add_library(emulator SHARED ${CUDA_SOURCES} fibers.cpp runtime.cpp)
target_compile_options(emulator PRIVATE -UNDEBUG -fno-strict-aliasing)
target_link_libraries(emulator PRIVATE torch_api torch_multinomial)
install(TARGETS emulator LIBRARY DESTINATION .)

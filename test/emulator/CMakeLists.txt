# The CUDA kernels' own source, compiled for the host.
list(FILTER CUDA_SOURCES EXCLUDE REGEX "/runtime.cu$")
set_source_files_properties(${CUDA_SOURCES} PROPERTIES
  LANGUAGE CXX
  COMPILE_OPTIONS "-include;${CMAKE_CURRENT_SOURCE_DIR}/emulator.h;-O1;-Wno-unknown-pragmas;-Wno-unused")
add_library(emulator SHARED ${CUDA_SOURCES} ${PROBE_SOURCE} fibers.cpp runtime.cpp)
target_compile_options(emulator PRIVATE -UNDEBUG -fno-strict-aliasing)
# Its kernels have the same exported name as the real ones.
target_link_options(emulator PRIVATE LINKER:-Bsymbolic)
install(TARGETS emulator LIBRARY DESTINATION _native)

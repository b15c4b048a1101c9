# Builds the kernels, which need no torch. torch_multinomial/_loading/binding.py compiles what does.
# setup.py drives this file. By hand: cmake -G Ninja -B build && cmake --build build && cmake --install build
cmake_minimum_required(VERSION 3.25)
project(torch_multinomial LANGUAGES CXX)

set(TORCH_MULTINOMIAL_CUDA "auto" CACHE STRING "Build the CUDA kernels: auto, 1 or 0")
set(TORCH_MULTINOMIAL_ARCHITECTURES "" CACHE STRING "CUDA architectures, such as 80;90")
set(TORCH_MULTINOMIAL_EMULATOR OFF CACHE BOOL "Also build the emulator and what else the tests need")
set(WHY_NO_CUDA "TORCH_MULTINOMIAL_CUDA=0" CACHE STRING "What a build without CUDA tells its users")
if(CMAKE_INSTALL_PREFIX_INITIALIZED_TO_DEFAULT)
  set(CMAKE_INSTALL_PREFIX "${PROJECT_SOURCE_DIR}/torch_multinomial" CACHE PATH "" FORCE)
endif()
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()

file(GLOB_RECURSE CPU_SOURCES CONFIGURE_DEPENDS csrc/cpu/*.cpp)
list(FILTER CPU_SOURCES EXCLUDE REGEX "/library.cpp$")
file(GLOB_RECURSE CUDA_SOURCES CONFIGURE_DEPENDS csrc/cuda/*.cu)
include_directories(csrc)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_CUDA_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_INSTALL_RPATH "$<IF:$<PLATFORM_ID:Darwin>,@loader_path,$ORIGIN>")
set(CMAKE_BUILD_WITH_INSTALL_RPATH ON)
# Contraction would break Note [Same bits everywhere]. The two after it only let loops vectorise.
set(HOST_FLAGS -ffp-contract=off -fno-math-errno -fno-trapping-math -Wall -Werror=switch -Wno-psabi)
add_compile_options(
  "$<$<COMPILE_LANGUAGE:CXX>:${HOST_FLAGS}>" "$<$<COMPILE_LANG_AND_ID:CXX,GNU>:-Wno-maybe-uninitialized>")

# GCC's early scheduling overlaps the exponentials of neighbouring vectors. It slows other kernels.
set_source_files_properties(csrc/cpu/logits/filtered_row.cpp PROPERTIES
  COMPILE_OPTIONS "$<$<CXX_COMPILER_ID:GNU>:-fschedule-insns;-fsched-pressure>")

add_library(mylib_cpu SHARED csrc/cpu/library.cpp)
# Runs the CPU kernels without torch, for tools/check_builds.
add_executable(kernel_runner EXCLUDE_FROM_ALL test/builds/kernel_runner.cpp csrc/cpu/library.cpp)
# These link last, and in this order. See Note [Instruction sets].
function(add_cpu_kernels name)
  add_library(cpu_${name} OBJECT ${CPU_SOURCES})
  target_compile_definitions(cpu_${name} PRIVATE MYLIB_ISA=${name})
  target_compile_options(cpu_${name} PRIVATE ${ARGN})
  foreach(user mylib_cpu kernel_runner)
    target_link_libraries(${user} PRIVATE $<TARGET_OBJECTS:cpu_${name}>)
    add_dependencies(${user} cpu_${name})
  endforeach()
endfunction()
if(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  add_cpu_kernels(neon)
else()
  add_cpu_kernels(portable)
endif()
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set(AVX2_FLAGS -mavx2 -mfma -mf16c -mbmi -mbmi2 -mpopcnt -mlzcnt)
  add_cpu_kernels(avx2 ${AVX2_FLAGS})
  add_cpu_kernels(avx512 ${AVX2_FLAGS} -mavx512f -mavx512bw -mavx512dq -mavx512vl -mprefer-vector-width=512)
endif()

set(WITH_CUDA "${TORCH_MULTINOMIAL_CUDA}")
if(WITH_CUDA STREQUAL "auto")
  include(CheckLanguage)
  check_language(CUDA)
  set(WITH_CUDA "${CMAKE_CUDA_COMPILER}")
  set(WHY_NO_CUDA "nvcc was not found")
endif()
if(WITH_CUDA)
  set(CMAKE_CUDA_ARCHITECTURES "${TORCH_MULTINOMIAL_ARCHITECTURES}")
  if(NOT CMAKE_CUDA_ARCHITECTURES)
    set(CMAKE_CUDA_ARCHITECTURES native)
  endif()
  enable_language(CUDA)
  if(CMAKE_VERSION VERSION_LESS 3.25.2)
    # It knows no flag for this standard, and would fall back to C++17.
    set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)
    set(CMAKE_CUDA20_EXTENSION_COMPILE_OPTION -std=c++20)
  endif()
  add_library(mylib_cuda SHARED ${CUDA_SOURCES})
  target_compile_options(mylib_cuda PRIVATE --expt-relaxed-constexpr --fmad=false -Xfatbin=-compress-all)
  # A runtime of its own, kept apart from torch's, so that the two versions need not match.
  set_target_properties(mylib_cuda PROPERTIES CUDA_RUNTIME_LIBRARY Static)
  target_link_options(mylib_cuda PRIVATE LINKER:--exclude-libs,ALL LINKER:--no-undefined)
  set(CUDA_SUMMARY "nvcc ${CMAKE_CUDA_COMPILER_VERSION}, architectures ${CMAKE_CUDA_ARCHITECTURES}")
else()
  # The same escapes serve C++ and JSON.
  string(REGEX REPLACE "([\\\"])" "\\\\\\1" REASON "${WHY_NO_CUDA}")
  file(CONFIGURE OUTPUT why_no_cuda.h CONTENT "#define MYLIB_REASON \"@REASON@\"\n" @ONLY)
  add_library(mylib_cuda SHARED csrc/cuda/absent.cpp)
  target_include_directories(mylib_cuda PRIVATE "${PROJECT_BINARY_DIR}")
  set(CUDA_SUMMARY "not built: ${REASON}")
endif()
message(STATUS "torch_multinomial: CUDA ${CUDA_SUMMARY}")

file(READ pyproject.toml PYPROJECT)
string(REGEX MATCH "\"torch>=([0-9.]+)" _ "${PYPROJECT}")
set(OLDEST_TORCH "${CMAKE_MATCH_1}")
file(CONFIGURE OUTPUT build.json CONTENT [[
{
  "compiler": "@CMAKE_CXX_COMPILER_ID@ @CMAKE_CXX_COMPILER_VERSION@",
  "cuda": "@CUDA_SUMMARY@",
  "oldest torch": "@OLDEST_TORCH@"
}
]] @ONLY)
install(TARGETS mylib_cpu mylib_cuda LIBRARY DESTINATION _native)
install(FILES "${PROJECT_BINARY_DIR}/build.json" DESTINATION _native)
# The binding's source travels with the kernels that it fits.
install(CODE [[file(REMOVE_RECURSE "$ENV{DESTDIR}${CMAKE_INSTALL_PREFIX}/_native/csrc")]])
install(DIRECTORY csrc/core csrc/ops DESTINATION _native/csrc)
foreach(header cpu/library.h cpu/support/exact_arithmetic.h cpu/support/host.h
    cuda/launch_policy.h cuda/library.h cuda/support/context.h)
  cmake_path(GET header PARENT_PATH folder)
  install(FILES csrc/${header} DESTINATION _native/csrc/${folder})
endforeach()

if(TORCH_MULTINOMIAL_EMULATOR)
  set(PROBE_SOURCE "${PROJECT_SOURCE_DIR}/tools/launch_probe/probe.cpp")
  add_subdirectory(test/emulator)
  add_library(launch_probe SHARED ${PROBE_SOURCE})
  target_link_libraries(launch_probe PRIVATE mylib_cuda)
  install(TARGETS launch_probe LIBRARY DESTINATION _native)
endif()

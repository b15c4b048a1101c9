# setup.py drives this file. By hand: cmake -G Ninja -B build && cmake --build build && cmake --install build
cmake_minimum_required(VERSION 3.25)
project(torch_multinomial LANGUAGES CXX)

set(TORCH_MULTINOMIAL_CUDA "auto" CACHE STRING "Build the CUDA kernels: auto, 1 or 0")
set(TORCH_MULTINOMIAL_EMULATOR OFF CACHE BOOL "Also build the CUDA kernels for the host, for the tests")
set(TORCH_MULTINOMIAL_ARCHITECTURES "" CACHE STRING "CUDA architectures, such as 80;90")
if(CMAKE_INSTALL_PREFIX_INITIALIZED_TO_DEFAULT)
  set(CMAKE_INSTALL_PREFIX "${PROJECT_SOURCE_DIR}/torch_multinomial" CACHE PATH "" FORCE)
endif()
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()

file(GLOB_RECURSE OPERATOR_SOURCES CONFIGURE_DEPENDS csrc/ops/*.cpp)
list(FILTER OPERATOR_SOURCES EXCLUDE REGEX "plain_call")
file(GLOB_RECURSE CPU_SOURCES CONFIGURE_DEPENDS csrc/cpu/*.cpp)
list(FILTER CPU_SOURCES EXCLUDE REGEX "/library.cpp$")
file(GLOB_RECURSE CUDA_SOURCES CONFIGURE_DEPENDS csrc/cuda/*.cu)
include_directories(csrc)

# find_package(Torch) needs a full toolkit with a CUDA torch, even for a CPU build. So ask torch.
find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(
  COMMAND "${Python_EXECUTABLE}" -c [[
import torch
visible = {torch.cuda.get_device_capability(index) for index in range(torch.cuda.device_count())}
architectures = ",".join(f"{major}{minor}" for major, minor in sorted(visible)) or "none"
print(torch.__path__[0], torch.__version__, torch.version.cuda or "none", architectures, sep=";", end="")]]
  OUTPUT_VARIABLE TORCH_FACTS COMMAND_ERROR_IS_FATAL ANY)
list(POP_FRONT TORCH_FACTS TORCH_DIR TORCH_VERSION TORCH_CUDA VISIBLE_ARCHITECTURES)
if(TORCH_VERSION VERSION_LESS 2.11)
  message(FATAL_ERROR "torch_multinomial needs torch 2.11 or later, but found ${TORCH_VERSION}.")
endif()

set(WITH_CUDA OFF)
if(TORCH_MULTINOMIAL_CUDA)
  include(CheckLanguage)
  if(NOT TORCH_CUDA STREQUAL "none")
    check_language(CUDA)
  endif()
  if(TORCH_CUDA STREQUAL "none")
    set(CUDA_OBSTACLE "torch ${TORCH_VERSION} is not a CUDA build")
  elseif(NOT CMAKE_CUDA_COMPILER)
    set(CUDA_OBSTACLE "nvcc was not found (put it on PATH, or set CUDACXX)")
    unset(CMAKE_CUDA_COMPILER CACHE)
  else()
    enable_language(CUDA)
    string(REGEX MATCH "^[0-9]+" TORCH_CUDA_MAJOR "${TORCH_CUDA}")
    if(CMAKE_CUDA_COMPILER_VERSION MATCHES "^${TORCH_CUDA_MAJOR}\\.")
      set(WITH_CUDA ON)
    else()
      set(CUDA_OBSTACLE "nvcc is ${CMAKE_CUDA_COMPILER_VERSION}, but torch uses CUDA ${TORCH_CUDA}")
    endif()
  endif()
  if(NOT WITH_CUDA AND NOT TORCH_MULTINOMIAL_CUDA STREQUAL "auto")
    message(FATAL_ERROR "TORCH_MULTINOMIAL_CUDA=${TORCH_MULTINOMIAL_CUDA}, but ${CUDA_OBSTACLE}.")
  endif()
else()
  set(CUDA_OBSTACLE "TORCH_MULTINOMIAL_CUDA=${TORCH_MULTINOMIAL_CUDA}")
endif()

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_CUDA_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
# Contraction would break Note [Same bits everywhere]. The two after it only let loops vectorise.
set(HOST_FLAGS -ffp-contract=off -fno-math-errno -fno-trapping-math -Wall -Wno-maybe-uninitialized)
add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:${HOST_FLAGS}>")

add_library(torch_api INTERFACE)
target_include_directories(torch_api SYSTEM INTERFACE "${TORCH_DIR}/include")
target_link_directories(torch_api INTERFACE "${TORCH_DIR}/lib")
target_link_libraries(torch_api INTERFACE c10 torch_cpu)
# Rebuilds when torch is replaced, whatever the dates of its headers.
target_compile_definitions(torch_api INTERFACE "MYLIB_TORCH_VERSION=${TORCH_VERSION}")

set(CMAKE_INSTALL_RPATH "$ORIGIN")
add_library(mylib_cpu SHARED csrc/cpu/library.cpp)
add_library(mylib_cuda SHARED)
add_library(torch_multinomial SHARED ${OPERATOR_SOURCES})
set_target_properties(torch_multinomial PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
target_link_libraries(torch_multinomial PRIVATE torch_api mylib_cpu mylib_cuda)
set(PROBE_SOURCE "${PROJECT_SOURCE_DIR}/tools/launch_probe/probe.cpp")
target_link_options(torch_multinomial PRIVATE LINKER:--no-undefined)

Python_add_library(_plain_call MODULE WITH_SOABI csrc/ops/plain_call.cpp)
target_link_libraries(_plain_call PRIVATE torch_api torch_python)

if(WITH_CUDA)
  if(TORCH_MULTINOMIAL_ARCHITECTURES)
    set(ARCHITECTURES ${TORCH_MULTINOMIAL_ARCHITECTURES})
  elseif(VISIBLE_ARCHITECTURES STREQUAL "none")
    # Other GPUs compile the nearest PTX when they first load it.
    set(ARCHITECTURES 75-virtual 80-real 90)
  else()
    string(REPLACE "," ";" ARCHITECTURES "${VISIBLE_ARCHITECTURES}")
  endif()
  target_sources(mylib_cuda PRIVATE ${CUDA_SOURCES})
  target_compile_options(mylib_cuda PRIVATE -std=c++20 --expt-relaxed-constexpr --fmad=false)
  set_target_properties(mylib_cuda PROPERTIES CUDA_RUNTIME_LIBRARY Static CUDA_ARCHITECTURES "${ARCHITECTURES}")
  target_compile_definitions(torch_multinomial PRIVATE MYLIB_TORCH_HAS_CUDA)
  target_link_libraries(torch_multinomial PRIVATE c10_cuda torch_cuda)
  set(CUDA_SUMMARY "nvcc ${CMAKE_CUDA_COMPILER_VERSION}, architectures ${ARCHITECTURES}")
else()
  target_sources(mylib_cuda PRIVATE csrc/cuda/absent.cpp)
  target_compile_definitions(mylib_cuda PRIVATE "MYLIB_REASON=\"${CUDA_OBSTACLE}\"")
  set(CUDA_SUMMARY "not built: ${CUDA_OBSTACLE}")
endif()
message(STATUS "torch_multinomial: CUDA ${CUDA_SUMMARY}")

# These link last, and in this order. See Note [Instruction sets].
function(add_cpu_kernels name)
  add_library(cpu_${name} OBJECT ${CPU_SOURCES})
  target_compile_definitions(cpu_${name} PRIVATE MYLIB_ISA=${name})
  target_compile_options(cpu_${name} PRIVATE ${ARGN})
  target_link_libraries(mylib_cpu PRIVATE $<TARGET_OBJECTS:cpu_${name}>)
  add_dependencies(mylib_cpu cpu_${name})
endfunction()
add_cpu_kernels(portable)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set(AVX2_FLAGS -mavx2 -mfma -mf16c -mbmi -mbmi2 -mpopcnt -mlzcnt)
  add_cpu_kernels(avx2 ${AVX2_FLAGS})
  add_cpu_kernels(avx512 ${AVX2_FLAGS} -mavx512f -mavx512bw -mavx512dq -mavx512vl -mprefer-vector-width=512)
endif()

file(CONFIGURE OUTPUT build.json CONTENT [[
{
  "torch": "@TORCH_VERSION@",
  "compiler": "@CMAKE_CXX_COMPILER_ID@ @CMAKE_CXX_COMPILER_VERSION@",
  "cuda": "@CUDA_SUMMARY@"
}
]] @ONLY)
install(TARGETS mylib_cpu mylib_cuda torch_multinomial _plain_call LIBRARY DESTINATION .)
install(FILES "${PROJECT_BINARY_DIR}/build.json" DESTINATION .)

if(TORCH_MULTINOMIAL_EMULATOR)
  add_subdirectory(test/emulator)
  add_library(launch_probe SHARED ${PROBE_SOURCE})
  target_link_libraries(launch_probe PRIVATE mylib_cuda)
  install(TARGETS launch_probe LIBRARY DESTINATION .)
endif()

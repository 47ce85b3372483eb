# Defines lockstep::cuda and lockstep::compiled_cuda where the CUDA toolkit and NCCL are installed, and says how
# lockstep's own programs use nvcc.
set(LOCKSTEP_CUDA AUTO CACHE STRING "Use CUDA and NCCL: ON, OFF, or AUTO for where they are found")
option(LOCKSTEP_USE_NVCC "Build lockstep's own CUDA programs; without it, only the tests on the doubles" ON)

# lockstep_add_kernels(NAME SOURCE...) is a static library of .cu files, built by nvcc.
function(lockstep_add_kernels name)
  add_library(${name} STATIC ${ARGN})
  lockstep_own_target(${name})
  target_link_libraries(${name} PUBLIC lockstep::cuda)
  # clang-tidy cannot read nvcc's commands. It gets these files from the tests, which compile them as C++ too.
  set_target_properties(${name} PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
endfunction()

# All of lockstep's own GPU code but single_file_trainer is written for separate compilation.
set(LOCKSTEP_HAS_NVCC OFF)
set(LOCKSTEP_BUILDS_CUDA_HOST_CODE OFF)  # which the tests run on the doubles
set(LOCKSTEP_BUILDS_CUDA_PROGRAMS OFF)   # for real GPUs
if(NOT LOCKSTEP_CUDA)
  return()
endif()

lockstep_find_cuda(missing)
if(missing)
  if(NOT LOCKSTEP_CUDA STREQUAL "AUTO")
    message(FATAL_ERROR "lockstep: LOCKSTEP_CUDA is ${LOCKSTEP_CUDA}, but ${missing}")
  endif()
  message(STATUS "lockstep: building without CUDA, since ${missing}")
  return()
endif()

# The headers alone, for code that is linked to the real libraries in one program and to the doubles in another.
add_library(lockstep_cuda_headers INTERFACE)
target_include_directories(lockstep_cuda_headers SYSTEM INTERFACE ${LOCKSTEP_NCCL_INCLUDE_DIR} ${CUDAToolkit_INCLUDE_DIRS})

add_library(lockstep_cuda INTERFACE)
add_library(lockstep::cuda ALIAS lockstep_cuda)
lockstep_link_cuda(lockstep_cuda)

if(LOCKSTEP_USE_NVCC AND (LOCKSTEP_BUILD_EXAMPLES OR LOCKSTEP_BUILD_BENCH OR LOCKSTEP_BUILD_TESTS))
  set(LOCKSTEP_HAS_NVCC ON)
  if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
    # Machine code for both from one PTX, which newer GPUs compile for themselves. Listing both for CMake would have
    # nvcc read each file once more.
    set(CMAKE_CUDA_ARCHITECTURES OFF)
    target_compile_options(lockstep_own_flags INTERFACE
                           "$<$<COMPILE_LANGUAGE:CUDA>:-arch=compute_80;-code=sm_80,sm_90,compute_80>")
  endif()
  if(NOT CMAKE_CUDA_COMPILER AND NOT DEFINED ENV{CUDACXX})
    set(CMAKE_CUDA_COMPILER ${CUDAToolkit_NVCC_EXECUTABLE})
  endif()
  if(NOT CMAKE_CUDA_HOST_COMPILER AND NOT DEFINED ENV{CUDAHOSTCXX})
    set(CMAKE_CUDA_HOST_COMPILER ${CMAKE_CXX_COMPILER})
  endif()
  enable_language(CUDA)
  if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CUDA_FLAGS MATCHES "-O")
    string(APPEND CMAKE_CUDA_FLAGS " -O2")
  endif()
endif()
if(NOT LOCKSTEP_HEADER_ONLY)
  set(LOCKSTEP_BUILDS_CUDA_HOST_CODE ON)
  set(LOCKSTEP_BUILDS_CUDA_PROGRAMS ${LOCKSTEP_HAS_NVCC})
endif()

lockstep_add_compiled_cuda()
if(PROJECT_IS_TOP_LEVEL OR LOCKSTEP_HAS_NVCC)
  foreach(target lockstep_cuda_host lockstep_compiled_cuda)
    target_link_libraries(${target} PRIVATE lockstep_own_flags)
    set_target_properties(${target} PROPERTIES CXX_EXTENSIONS OFF)
  endforeach()
  set_target_properties(lockstep_compiled_cuda PROPERTIES EXPORT_COMPILE_COMMANDS OFF)  # as in lockstep_add_kernels
endif()

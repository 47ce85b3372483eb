# Finding the CUDA toolkit and NCCL, for the source tree and for an installed package alike.

# Sets MISSING to what is not there and how to get it, or to nothing. A macro, since the toolkit's variables are needed.
macro(lockstep_find_cuda missing)
  set(${missing} "")
  find_package(CUDAToolkit 12.4 QUIET)
  if(CUDAToolkit_FOUND)
    set(lockstep_nccl_hints ${NCCL_ROOT} ENV NCCL_ROOT ${CUDAToolkit_LIBRARY_DIR} ${CUDAToolkit_INCLUDE_DIRS})
    find_path(LOCKSTEP_NCCL_INCLUDE_DIR nccl.h HINTS ${lockstep_nccl_hints} PATH_SUFFIXES include)
    # NCCL's Python wheel has only the second name.
    find_library(LOCKSTEP_NCCL_LIBRARY NAMES nccl libnccl.so.2 HINTS ${lockstep_nccl_hints} PATH_SUFFIXES lib)
    if(NOT LOCKSTEP_NCCL_INCLUDE_DIR OR NOT LOCKSTEP_NCCL_LIBRARY)
      set(${missing} "NCCL was not found (install libnccl-dev, or set NCCL_ROOT)")
    else()
      file(STRINGS "${LOCKSTEP_NCCL_INCLUDE_DIR}/nccl.h" lockstep_nccl_version REGEX "^#define NCCL_VERSION_CODE ")
      string(REGEX MATCH "[0-9]+" lockstep_nccl_version "${lockstep_nccl_version}")
      if(lockstep_nccl_version LESS 22700)
        set(${missing} "the NCCL in ${LOCKSTEP_NCCL_INCLUDE_DIR} is older than 2.27 (install a newer one, or set NCCL_ROOT)")
      endif()
    endif()
  else()
    set(${missing} "no CUDA toolkit of version 12.4 or later was found (put nvcc on PATH, or set CUDAToolkit_ROOT)")
  endif()
endmacro()

# Makes the interface library TARGET what lockstep::cuda is.
function(lockstep_link_cuda target)
  target_include_directories(${target} SYSTEM INTERFACE ${LOCKSTEP_NCCL_INCLUDE_DIR} ${CUDAToolkit_INCLUDE_DIRS})
  target_link_libraries(${target} INTERFACE lockstep::lockstep ${LOCKSTEP_NCCL_LIBRARY} CUDA::cudart_static)
  # cxx_std_20 does not reach nvcc, and CMake before 3.25.2 refuses cuda_std_20.
  if(CMAKE_VERSION VERSION_LESS 3.25.2)
    target_compile_options(${target} INTERFACE $<$<COMPILE_LANGUAGE:CUDA>:-std=c++20>)
  else()
    target_compile_features(${target} INTERFACE cuda_std_20)
  endif()
endfunction()

# The targets of separate compilation, for the source tree and for an installed package alike. Both build them from the
# headers, with the compiler and the flags of the project that uses them, and only if something links them.

# lockstep_add_bodies(NAME TYPE ENDING HEADER...) is a library with a source file of that ending for each HEADER.
function(lockstep_add_bodies name type ending)
  add_library(${name} ${type} EXCLUDE_FROM_ALL)
  foreach(header IN LISTS ARGN)
    cmake_path(GET header STEM stem)
    set(source "${CMAKE_CURRENT_BINARY_DIR}/${name}_sources/${stem}.${ending}")
    file(CONFIGURE OUTPUT "${source}" CONTENT "#include <lockstep/@header@>\n" @ONLY)
    target_sources(${name} PRIVATE "${source}")
  endforeach()
  # So that it links into a shared library too, and loses no inlining by that.
  set_target_properties(${name} PROPERTIES POSITION_INDEPENDENT_CODE ON UNITY_BUILD OFF CXX_SCAN_FOR_MODULES OFF)
  target_compile_options(${name} PRIVATE $<$<COMPILE_LANGUAGE:CXX>:-fno-semantic-interposition>)
endfunction()

# Defines lockstep::compiled. It compiles the parts of <lockstep/src.hpp> side by side, the slowest first.
function(lockstep_add_compiled)
  lockstep_add_bodies(lockstep_compiled STATIC cpp impl/network.ipp impl/runtime.ipp impl/train.ipp impl/cluster.ipp impl/data.ipp)
  add_library(lockstep::compiled ALIAS lockstep_compiled)
  target_link_libraries(lockstep_compiled PUBLIC lockstep::lockstep)
  target_compile_definitions(lockstep_compiled PUBLIC LOCKSTEP_SEPARATE_COMPILATION)
endfunction()

# Defines lockstep::compiled_cuda, from the two parts of <lockstep/src.cuh>. It needs lockstep::cuda. The host code names
# no CUDA library, so that the tests can link it to their doubles too.
function(lockstep_add_compiled_cuda)
  lockstep_add_bodies(lockstep_cuda_host OBJECT cpp impl/cuda_host.ipp)
  target_link_libraries(lockstep_cuda_host PRIVATE lockstep::compiled)
  target_include_directories(lockstep_cuda_host SYSTEM PRIVATE ${LOCKSTEP_NCCL_INCLUDE_DIR} ${CUDAToolkit_INCLUDE_DIRS})

  if(CMAKE_CUDA_COMPILER_LOADED)
    lockstep_add_bodies(lockstep_compiled_cuda STATIC cu impl/cuda_kernels.ipp)
    target_sources(lockstep_compiled_cuda PRIVATE $<TARGET_OBJECTS:lockstep_cuda_host>)
  else()
    # Enabling a language would change the project, so only a build that needs the kernels fails.
    set(source "${CMAKE_CURRENT_BINARY_DIR}/lockstep_compiled_cuda_sources/needs_cuda.cpp")
    file(CONFIGURE OUTPUT "${source}" CONTENT
         "#error \"lockstep::compiled_cuda needs nvcc: list CUDA in project(LANGUAGES), before lockstep is found or added\"\n")
    add_library(lockstep_compiled_cuda STATIC EXCLUDE_FROM_ALL "${source}")
  endif()
  add_library(lockstep::compiled_cuda ALIAS lockstep_compiled_cuda)
  target_link_libraries(lockstep_compiled_cuda PUBLIC lockstep::compiled lockstep::cuda)
endfunction()

# The header alone, for code that the tests link to strategies on their doubles.
add_library(gpu_strategies_header INTERFACE)
target_include_directories(gpu_strategies_header INTERFACE "${CMAKE_CURRENT_SOURCE_DIR}")
target_link_libraries(gpu_strategies_header INTERFACE lockstep_cuda_headers)

if(LOCKSTEP_BUILDS_CUDA_PROGRAMS)
  lockstep_add_kernels(gpu_strategies strategies.cu)
endif()

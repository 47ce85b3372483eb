# Stand-ins for cudart and NCCL, built against the real headers, on which the CUDA back end runs without a GPU.

add_library(lockstep_cuda_doubles STATIC board.cpp capture.cpp collectives.cpp communicator.cpp grid.cpp machine.cpp
            memory.cpp messages.cpp nccl.cpp scheduler.cpp streams.cpp)
lockstep_own_target(lockstep_cuda_doubles)
target_link_libraries(lockstep_cuda_doubles PUBLIC lockstep_cuda_headers)
cmake_path(GET CMAKE_CURRENT_SOURCE_DIR PARENT_PATH above_doubles)
target_include_directories(lockstep_cuda_doubles PUBLIC "${above_doubles}")

# For files that hold kernels and are compiled as C++. Include folders come in link order, so link this before
# lockstep_own_target; the shim stops the build otherwise.
add_library(lockstep_cuda_double_kernels INTERFACE)
target_include_directories(lockstep_cuda_double_kernels INTERFACE "${CMAKE_CURRENT_SOURCE_DIR}/shadow")
target_compile_options(lockstep_cuda_double_kernels INTERFACE
                       "SHELL:-include \"${CMAKE_CURRENT_SOURCE_DIR}/kernel_shim.hpp\"")
target_link_libraries(lockstep_cuda_double_kernels INTERFACE lockstep_cuda_doubles)

add_executable(cuda_doubles_test cudart_test.cpp nccl_test.cpp)
target_link_libraries(cuda_doubles_test PRIVATE lockstep_cuda_double_kernels lockstep_test_main lockstep_test_support)
lockstep_own_target(cuda_doubles_test)
lockstep_leave_unoptimised(cuda_doubles_test)
add_test(NAME cuda_doubles COMMAND cuda_doubles_test)
set_tests_properties(cuda_doubles PROPERTIES LABELS cuda)

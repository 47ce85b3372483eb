add_subdirectory(doubles)

# lockstep_add_doubled_kernels(NAME SOURCE...) is a static library of .cu files, built as C++ to run on the doubles.
function(lockstep_add_doubled_kernels name)
  add_library(${name} STATIC ${ARGN})
  set_source_files_properties(${ARGN} PROPERTIES LANGUAGE CXX)
  target_link_libraries(${name} PRIVATE lockstep_cuda_double_kernels PUBLIC lockstep_cuda_doubles)
  lockstep_own_target(${name})
endfunction()

# lockstep::compiled_cuda for the doubles: the very same host code, and the kernels built as C++.
lockstep_add_bodies(lockstep_doubled_cuda STATIC cpp impl/cuda_kernels.ipp)
target_sources(lockstep_doubled_cuda PRIVATE $<TARGET_OBJECTS:lockstep_cuda_host>)
target_link_libraries(lockstep_doubled_cuda PRIVATE lockstep_cuda_double_kernels PUBLIC lockstep_cuda_doubles)
lockstep_own_target(lockstep_doubled_cuda)
lockstep_leave_unoptimised(lockstep_doubled_cuda)

add_library(lockstep_cuda_test_settings INTERFACE)
target_link_libraries(lockstep_cuda_test_settings INTERFACE lockstep_cuda_headers lockstep_doctest lockstep_test_support)
target_compile_definitions(lockstep_cuda_test_settings INTERFACE DOCTEST_CONFIG_SUPER_FAST_ASSERTS)

# Compiled once, and linked both to the doubles and to the real libraries.
add_library(lockstep_cuda_test_support OBJECT support/gpu_job.cpp support/main.cpp support/strategies.cpp)
add_library(lockstep_cuda_tests OBJECT buckets_test.cpp calls_test.cpp conformance_test.cpp failure_test.cpp groups_test.cpp
            kernels_test.cpp local_steps_test.cpp ordering_test.cpp prefetch_test.cpp profile_test.cpp reproducible_test.cpp served_test.cpp
            sharded_model_test.cpp steps_test.cpp training_test.cpp support/messages.cpp support/staged_replica.cpp
            support/training_step.cpp)
add_executable(cuda_test abort_test.cpp communicators_test.cpp misuse_test.cpp run_ahead_test.cpp running_faults_test.cpp
               set_up_faults_test.cpp)
foreach(target lockstep_cuda_test_support lockstep_cuda_tests cuda_test)
  lockstep_own_target(${target})
  target_link_libraries(${target} PRIVATE lockstep_cuda_test_settings)
  lockstep_leave_unoptimised(${target})
endforeach()
target_link_libraries(cuda_test PRIVATE lockstep_cuda_tests lockstep_cuda_test_support lockstep_doubled_cuda)
add_test(NAME cuda_on_doubles COMMAND cuda_test)
set_tests_properties(cuda_on_doubles PROPERTIES LABELS cuda COST 100)  # slow, so it starts first

if(LOCKSTEP_BUILDS_CUDA_PROGRAMS)
  lockstep_add_program(gpu_tests $<TARGET_OBJECTS:lockstep_cuda_tests> $<TARGET_OBJECTS:lockstep_cuda_test_support>)
  target_link_libraries(gpu_tests PRIVATE lockstep::compiled_cuda lockstep_test_support)
  add_test(NAME cuda_kernel_code COMMAND "${CMAKE_CURRENT_SOURCE_DIR}/kernel_code_test.sh" ${CMAKE_CUDA_COMPILER}
                                         ${CMAKE_CXX_COMPILER})
  if(LOCKSTEP_BUILD_EXAMPLES AND LOCKSTEP_BUILD_BENCH)
    add_custom_target(gpu_programs DEPENDS gpu_tests all_reduce_bench single_file_trainer
                                           $<TARGET_NAME_IF_EXISTS:fashion_mnist_cuda>)
    if(TARGET fashion_mnist_cuda)
      add_test(NAME gpu_run_without_a_gpu COMMAND "${CMAKE_CURRENT_SOURCE_DIR}/without_gpu_test.sh"
                                                  "${PROJECT_BINARY_DIR}/bin")
    endif()
  endif()
endif()

if(CMAKE_CXX_FLAGS MATCHES "-fsanitize")
  return()
endif()
add_subdirectory(mutants)

# What gpu_tests holds, for rehearsal.sh. cuda_test's further tests need the doubles' four GPUs.
add_executable(doubled_gpu_tests EXCLUDE_FROM_ALL)
target_link_libraries(doubled_gpu_tests PRIVATE lockstep_cuda_tests lockstep_cuda_test_support lockstep_cuda_test_settings
                                                lockstep_doubled_cuda)

set(trainer "${PROJECT_SOURCE_DIR}/examples/single_file_trainer.cu")
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${trainer}")
file(READ "${trainer}" trainer_source)
string(REGEX REPLACE "([a-z_]+)<<<([^>]*)>>>" "chevrons(\\1, \\2)" trainer_source "${trainer_source}")
file(CONFIGURE OUTPUT single_file_trainer.cpp CONTENT "#include \"support/chevrons.hpp\"\n@trainer_source@" @ONLY)
add_executable(doubled_single_file_trainer "${CMAKE_CURRENT_BINARY_DIR}/single_file_trainer.cpp")
target_link_libraries(doubled_single_file_trainer PRIVATE lockstep_cuda_double_kernels lockstep_doubled_cuda)
lockstep_own_target(doubled_single_file_trainer)
lockstep_leave_unoptimised(doubled_single_file_trainer)
add_test(NAME single_file_trainer
         COMMAND "${CMAKE_CURRENT_SOURCE_DIR}/trainer_test.sh" $<TARGET_FILE:doubled_single_file_trainer>
                 $<$<TARGET_EXISTS:single_file_trainer>:${PROJECT_BINARY_DIR}/bin/single_file_trainer>
         COMMAND_EXPAND_LISTS)

lockstep_require(cli11)

# Compiled once, so that every contestant is timed and checked by the same machine code.
add_library(lockstep_bench_common STATIC
  common/binding.cpp common/distance.cpp common/measurement.cpp common/report.cpp common/step.cpp
  common/timing.cpp common/verification.cpp)
lockstep_own_target(lockstep_bench_common)
target_include_directories(lockstep_bench_common PUBLIC "${CMAKE_CURRENT_SOURCE_DIR}")

# Apart from the program, so that a test can hand it a replica that gives wrong results.
add_library(lockstep_bench_sweep STATIC all_reduce_bench/sweep.cpp)
lockstep_own_target(lockstep_bench_sweep)
target_link_libraries(lockstep_bench_sweep PUBLIC lockstep_bench_common)

# All of the program but `run_on_gpus`, which is chosen at link time.
add_library(lockstep_bench_main OBJECT all_reduce_bench/main.cpp all_reduce_bench/flags.cpp)
lockstep_own_target(lockstep_bench_main)
target_link_libraries(lockstep_bench_main PUBLIC lockstep_bench_sweep PRIVATE lockstep_cli11)

if(LOCKSTEP_BUILDS_CUDA_HOST_CODE)
  # It names no CUDA library, so that the tests can link it to the doubles.
  set(sources aims.cpp bandwidth.cpp plain_nccl.cpp report.cpp rounding.cpp run.cpp setup.cpp stopwatch.cpp)
  list(TRANSFORM sources PREPEND all_reduce_bench/cuda/)
  add_library(lockstep_bench_cuda STATIC EXCLUDE_FROM_ALL ${sources})
  lockstep_own_target(lockstep_bench_cuda)
  # These two call no library, and a test links them without one.
  set_source_files_properties(all_reduce_bench/cuda/aims.cpp all_reduce_bench/cuda/rounding.cpp
                              PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
  target_link_libraries(lockstep_bench_cuda PUBLIC lockstep_bench_sweep lockstep_cuda_headers)
endif()

add_library(lockstep_bench_without_cuda STATIC EXCLUDE_FROM_ALL all_reduce_bench/without_cuda.cpp)
lockstep_own_target(lockstep_bench_without_cuda)
target_link_libraries(lockstep_bench_without_cuda PRIVATE lockstep_bench_sweep)

lockstep_add_program(all_reduce_bench)
target_link_libraries(all_reduce_bench PRIVATE lockstep_bench_main)
if(LOCKSTEP_BUILDS_CUDA_PROGRAMS)
  # The libraries come last, since lockstep_bench_cuda calls them without naming them.
  target_link_libraries(all_reduce_bench PRIVATE lockstep_bench_cuda lockstep::compiled_cuda)
else()
  target_link_libraries(all_reduce_bench PRIVATE lockstep_bench_without_cuda)
endif()

add_subdirectory(balance_bench)
add_subdirectory(checkpoint_bench)
add_subdirectory(cluster_bench)
add_subdirectory(compile_bench)
if(LOCKSTEP_LIBTORCH)
  add_subdirectory(ddp_bench)
endif()
add_subdirectory(elastic_bench)
add_subdirectory(link_bench)
add_subdirectory(peers)
add_subdirectory(records_bench)
add_subdirectory(reproducible_bench)
add_subdirectory(step_bench)

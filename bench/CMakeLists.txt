lockstep_require(cli11)

# Compiled once, so that every contestant is timed and checked by the same machine code.
add_library(lockstep_bench_common STATIC
  common/binding.cpp common/measurement.cpp common/report.cpp common/timing.cpp common/verification.cpp)
lockstep_own_target(lockstep_bench_common)
target_include_directories(lockstep_bench_common PUBLIC "${CMAKE_CURRENT_SOURCE_DIR}")

# Apart from the program, so that a test can hand it a replica that gives wrong results.
add_library(lockstep_bench_sweep STATIC all_reduce_bench/sweep.cpp)
lockstep_own_target(lockstep_bench_sweep)
target_link_libraries(lockstep_bench_sweep PUBLIC lockstep_bench_common)

lockstep_add_program(all_reduce_bench all_reduce_bench/main.cpp all_reduce_bench/flags.cpp)
target_link_libraries(all_reduce_bench PRIVATE lockstep_bench_sweep lockstep_cli11)

add_subdirectory(peers)

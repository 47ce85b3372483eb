if(NOT TARGET all_reduce_bench)
  return()
endif()

lockstep_add_program(bench_test sweep_test.cpp timing_test.cpp verification_test.cpp)
target_link_libraries(bench_test PRIVATE lockstep_bench_sweep lockstep_test_main)
add_test(NAME bench COMMAND bench_test)
set_tests_properties(bench PROPERTIES LABELS bench)

find_package(Python3 3.9 QUIET COMPONENTS Interpreter)
set(variables "PYTHONPATH=${PROJECT_SOURCE_DIR}/bench" "ALL_REDUCE_BENCH=$<TARGET_FILE:all_reduce_bench>"
              "BUILT_WITH_CUDA=${LOCKSTEP_BUILDS_CUDA_PROGRAMS}")
set(scripts all_reduce_bench compare_peers compare_peers_sweep compare_training link_bench)

# The same program on the doubles of cudart and NCCL. It is slow to compile, so the sanitizer builds go without.
if(LOCKSTEP_BUILDS_CUDA_HOST_CODE AND NOT CMAKE_CXX_FLAGS MATCHES "-fsanitize")
  add_executable(doubled_all_reduce_bench)
  # The doubles come last, since lockstep_bench_cuda calls them without naming them.
  target_link_libraries(doubled_all_reduce_bench PRIVATE lockstep_bench_main lockstep_bench_cuda lockstep_doubled_cuda)
  list(APPEND variables "DOUBLED_BENCH=$<TARGET_FILE:doubled_all_reduce_bench>")
  list(APPEND scripts gpu_bench)

  target_sources(bench_test PRIVATE gpu_results_test.cpp)
  target_link_libraries(bench_test PRIVATE lockstep_bench_cuda)
endif()

foreach(name IN LISTS scripts)
  add_test(NAME ${name} COMMAND "${Python3_EXECUTABLE}" -B "${CMAKE_CURRENT_SOURCE_DIR}/${name}_test.py")
  set_tests_properties(${name} PROPERTIES LABELS bench DISABLED $<NOT:$<BOOL:${Python3_FOUND}>>
                                          ENVIRONMENT "${variables}")
endforeach()

set_tests_properties(link_bench PROPERTIES SKIP_RETURN_CODE 77)

foreach(name checkpoint_bench cluster_bench records_bench)
  set(programs "${PROJECT_BINARY_DIR}/bin/${name}")
  if(TARGET ${name}_worker)
    set(programs "${PROJECT_SOURCE_DIR}/bench/${name}/${name}.py" $<TARGET_FILE:${name}_worker>)
  endif()
  add_test(NAME ${name} COMMAND "${Python3_EXECUTABLE}" -B "${CMAKE_CURRENT_SOURCE_DIR}/${name}_test.py" ${programs})
  set_tests_properties(${name} PROPERTIES LABELS bench DISABLED $<NOT:$<BOOL:${Python3_FOUND}>>)
endforeach()

set_property(TEST cluster_bench compare_peers APPEND PROPERTY LABELS slow)

# These bound a program's peak memory, which would include the freed blocks and stack frames that ASan holds back.
set_tests_properties(checkpoint_bench records_bench
                     PROPERTIES ENVIRONMENT "ASAN_OPTIONS=quarantine_size_mb=0:detect_stack_use_after_return=0")

if(TARGET elastic_bench_worker)
  add_test(NAME elastic_bench COMMAND "${PROJECT_SOURCE_DIR}/bench/run" elastic --state-mb 1)
  set_tests_properties(elastic_bench PROPERTIES LABELS bench ENVIRONMENT "BIN=${PROJECT_BINARY_DIR}/bin"
                       PASS_REGULAR_EXPRESSION "plain +[1-9][0-9 ]+\nsharded +[1-9][0-9 ]+\n")
endif()

add_test(NAME step_bench COMMAND "${PROJECT_SOURCE_DIR}/bench/run" step --lockstep-only --width 1 --steps 1)
set_tests_properties(step_bench PROPERTIES LABELS bench ENVIRONMENT "BIN=${PROJECT_BINARY_DIR}/bin"
                     PASS_REGULAR_EXPRESSION "TCP, sharded[^\n]*\n +lockstep, own buffers +[0-9.]+ ")

if(TARGET reproducible_bench_worker)
  add_test(NAME reproducible_bench
           COMMAND "${PROJECT_SOURCE_DIR}/bench/run" reproducible --rounds 1 --steps 1 --global-batch 8)
  set_tests_properties(reproducible_bench PROPERTIES LABELS bench ENVIRONMENT "BIN=${PROJECT_BINARY_DIR}/bin;WORKERS=3"
                       PASS_REGULAR_EXPRESSION "3 shared +[0-9.]+ +[0-9.]+ .*3 tcp +[0-9.]+ +[0-9.]+ +[-+][0-9.]+%")

  add_test(NAME balance_bench COMMAND "${PROJECT_SOURCE_DIR}/bench/run" balance --seconds 0 --steps 3 --global-batch 4)
  set_tests_properties(balance_bench PROPERTIES LABELS bench ENVIRONMENT "BIN=${PROJECT_BINARY_DIR}/bin"
                       PASS_REGULAR_EXPRESSION "2 pairs of 3 steps.*speed with balance: [0-9.]+x")

  # It asks every benchmark for its flags, and these two are the only ones that a build can lack.
  add_test(NAME bench_run COMMAND "${CMAKE_CURRENT_SOURCE_DIR}/run_test.sh" "${PROJECT_BINARY_DIR}/bin")
  set_tests_properties(bench_run PROPERTIES LABELS bench)
endif()

if(TARGET fashion_mnist)
  add_test(NAME straggler_bench COMMAND "${PROJECT_SOURCE_DIR}/bench/run" straggler --epochs 1)
  set_tests_properties(straggler_bench PROPERTIES LABELS "bench;training;slow" ENVIRONMENT "BIN=${PROJECT_BINARY_DIR}/bin;ROUNDS=1"
                       PASS_REGULAR_EXPRESSION "1x +[1-9][0-9]+ +[1-9][0-9]+ .*5x +[1-9][0-9]+ +[1-9][0-9]+ +[0-9.]+x +[1-9][0-9]+")
endif()

if(TARGET gpt)
  add_test(NAME zero_bench COMMAND "${PROJECT_SOURCE_DIR}/bench/run" zero --width 8 --layers 1 --context 8)
  set_tests_properties(zero_bench PROPERTIES LABELS "bench;training" ENVIRONMENT "BIN=${PROJECT_BINARY_DIR}/bin;ROUNDS=1"
                       PASS_REGULAR_EXPRESSION "1 +[1-9][0-9]+ +100%.*3 +[1-9][0-9]+ +[0-9]+%")
endif()

if(TARGET gpt)
  add_test(NAME local_steps_bench COMMAND "${CMAKE_CURRENT_SOURCE_DIR}/local_steps_bench_test.sh" "${PROJECT_BINARY_DIR}/bin")
  set_tests_properties(local_steps_bench PROPERTIES LABELS "bench;slow" SKIP_RETURN_CODE 77)
endif()

add_test(NAME compile_bench COMMAND "${CMAKE_CURRENT_SOURCE_DIR}/compile_test.sh")
set_tests_properties(compile_bench PROPERTIES LABELS "bench;build" ENVIRONMENT "CXX=${CMAKE_CXX_COMPILER}")

if(NOT TARGET all_reduce_bench)
  return()
endif()

lockstep_add_program(bench_test sweep_test.cpp timing_test.cpp verification_test.cpp)
target_link_libraries(bench_test PRIVATE lockstep_bench_sweep lockstep_test_main)
add_test(NAME bench COMMAND bench_test)
set_tests_properties(bench PROPERTIES LABELS bench)

find_package(Python3 3.9 QUIET COMPONENTS Interpreter)
foreach(name all_reduce_bench compare_peers)
  add_test(NAME ${name} COMMAND "${Python3_EXECUTABLE}" -B "${CMAKE_CURRENT_SOURCE_DIR}/${name}_test.py")
  set_tests_properties(${name} PROPERTIES LABELS bench DISABLED $<NOT:$<BOOL:${Python3_FOUND}>>
    ENVIRONMENT "PYTHONPATH=${PROJECT_SOURCE_DIR}/bench;ALL_REDUCE_BENCH=$<TARGET_FILE:all_reduce_bench>")
endforeach()

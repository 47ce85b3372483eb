if(TARGET examples_common)
  lockstep_add_program(elastic_bench_worker worker.cpp)
  target_link_libraries(elastic_bench_worker PRIVATE examples_common lockstep_bench_common)
endif()

lockstep_add_program(records_bench_worker worker.cpp)
target_include_directories(records_bench_worker PRIVATE ..)
target_link_libraries(records_bench_worker PRIVATE lockstep::records)

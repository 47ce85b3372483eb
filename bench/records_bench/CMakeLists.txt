lockstep_add_program(records_bench_worker worker.cpp)
target_include_directories(records_bench_worker PRIVATE ..)
target_link_libraries(records_bench_worker PRIVATE lockstep::records)

# The driver looks for the worker beside itself.
configure_file(records_bench.py "${PROJECT_BINARY_DIR}/bin/records_bench" COPYONLY)

# It times the example's model.
if(TARGET fashion_mnist_cpu)
  lockstep_add_program(reproducible_bench_worker worker.cpp)
  target_link_libraries(reproducible_bench_worker PRIVATE fashion_mnist_cpu)
endif()

# It times the example's model.
if(TARGET fashion_mnist_cpu)
  lockstep_add_program(balance_bench main.cpp)
  target_link_libraries(balance_bench PRIVATE fashion_mnist_cpu lockstep_bench_common)
endif()

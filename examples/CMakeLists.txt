lockstep_add_program(hello_all_reduce hello_all_reduce.cpp)
target_compile_options(hello_all_reduce PRIVATE -O0)  # it takes far longer to optimise than to run
add_subdirectory(common)
add_subdirectory(fashion_mnist)
add_subdirectory(gpt)
lockstep_add_program(recommender recommender.cpp)
target_link_libraries(recommender PRIVATE examples_common)
target_compile_options(recommender PRIVATE -O0)  # like hello_all_reduce
if(TARGET lockstep::cuda AND TARGET CUDA::cublas)
  add_subdirectory(fashion_mnist_cuda)
elseif(TARGET lockstep::cuda)
  message(STATUS "lockstep: building without fashion_mnist_cuda, since cuBLAS was not found")
endif()

if(LOCKSTEP_BUILDS_CUDA_PROGRAMS)
  lockstep_add_program(single_file_trainer single_file_trainer.cu)
  target_link_libraries(single_file_trainer PRIVATE lockstep::cuda)
  set_target_properties(single_file_trainer PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
endif()

add_executable(libtorch_test buffers_test.cpp data_parallel_test.cpp drift_test.cpp inner_passes_test.cpp
               local_steps_test.cpp sampler_test.cpp sharded_misuse_test.cpp sharded_test.cpp
               state_test.cpp sync_batch_norm_test.cpp)
lockstep_own_target(libtorch_test)
lockstep_leave_unoptimised(libtorch_test)
target_link_libraries(libtorch_test PRIVATE lockstep_test_main lockstep_test_support lockstep_libtorch)
add_test(NAME libtorch.units COMMAND libtorch_test)
set_tests_properties(libtorch.units PROPERTIES LABELS libtorch ENVIRONMENT "OMP_NUM_THREADS=1;MKL_NUM_THREADS=1")

# Any LibTorch compiles these. To run them, tests/run --gpu needs one that is built for CUDA.
if(LOCKSTEP_BUILDS_CUDA_HOST_CODE)
  add_library(libtorch_gpu_cases OBJECT gpu_test.cpp)
  lockstep_own_target(libtorch_gpu_cases)
  lockstep_leave_unoptimised(libtorch_gpu_cases)
  target_link_libraries(libtorch_gpu_cases PRIVATE lockstep_cuda_test_settings lockstep_libtorch)
  add_dependencies(libtorch_test libtorch_gpu_cases)
endif()
if(TARGET gpu_programs AND TARGET torch_cuda)
  lockstep_add_program(libtorch_gpu_tests $<TARGET_OBJECTS:libtorch_gpu_cases> $<TARGET_OBJECTS:lockstep_cuda_test_support>)
  target_link_libraries(libtorch_gpu_tests PRIVATE lockstep::compiled_cuda lockstep_test_support lockstep_libtorch)
  add_dependencies(gpu_programs libtorch_gpu_tests)
endif()

if(TARGET fashion_mnist_torch)
  add_test(NAME libtorch.example COMMAND "${CMAKE_CURRENT_SOURCE_DIR}/example_test.sh" "${PROJECT_BINARY_DIR}/bin")
  set_tests_properties(libtorch.example PROPERTIES LABELS libtorch PROCESSORS 2)
endif()

if(TARGET ddp_bench_worker AND EXISTS "${LOCKSTEP_LIBTORCH}/bin/python")
  add_test(NAME libtorch.bench
           COMMAND "${PROJECT_SOURCE_DIR}/bench/run" ddp --torch "${LOCKSTEP_LIBTORCH}" --rounds 1 --steps 2 --channels 2)
  set_tests_properties(libtorch.bench PROPERTIES LABELS libtorch ENVIRONMENT "BIN=${PROJECT_BINARY_DIR}/bin"
                                                 SKIP_RETURN_CODE 77)
endif()

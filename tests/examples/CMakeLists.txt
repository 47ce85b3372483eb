if(NOT TARGET fashion_mnist)
  return()
endif()

find_package(ZLIB REQUIRED)
lockstep_add_program(examples_test dataset_test.cpp gpt_test.cpp model_test.cpp)
target_link_libraries(examples_test PRIVATE lockstep_test_main fashion_mnist_cpu gpt_model ZLIB::ZLIB)
add_test(NAME examples.units COMMAND examples_test)
set_tests_properties(examples.units PROPERTIES LABELS examples TIMEOUT 300)

# lockstep_example_test(NAME LABELS SCRIPT PROGRAM ARGUMENT...) runs a script on a built program.
function(lockstep_example_test name labels script program)
  add_test(NAME examples.${name}
           COMMAND bash "${CMAKE_CURRENT_SOURCE_DIR}/${script}" $<TARGET_FILE:${program}> ${ARGN})
  set_tests_properties(examples.${name} PROPERTIES LABELS "${labels}" TIMEOUT 600 SKIP_RETURN_CODE 77)
endfunction()

lockstep_example_test(hello examples hello_test.sh hello_all_reduce)
lockstep_example_test(first_trainer "examples;training" first_trainer_test.sh first_trainer)
lockstep_example_test(bad_input examples bad_input_test.sh fashion_mnist)
lockstep_example_test(small_runs examples small_runs_test.sh fashion_mnist)
lockstep_example_test(inputs examples inputs_test.sh fashion_mnist)
lockstep_example_test(resume examples resume_test.sh fashion_mnist)
lockstep_example_test(local_steps examples local_steps_test.sh fashion_mnist)
lockstep_example_test(reproducible examples reproducible_test.sh fashion_mnist)
lockstep_example_test(balance examples balance_test.sh fashion_mnist)
lockstep_example_test(training_streams "examples;training;slow" training_streams_test.sh fashion_mnist)
lockstep_example_test(training_wire "examples;training;slow" training_wire_test.sh fashion_mnist)
lockstep_example_test(elastic "examples;training" elastic_test.sh fashion_mnist)
lockstep_example_test(servers "examples;training" servers_test.sh fashion_mnist)
set_tests_properties(examples.training_streams examples.training_wire examples.elastic examples.servers
                     PROPERTIES PROCESSORS 2)

lockstep_example_test(model_parallel examples model_parallel_test.sh model_parallel)
lockstep_example_test(recommender "examples;training" recommender_test.sh recommender)
lockstep_example_test(gpt_bad_input examples gpt_bad_input_test.sh gpt)
lockstep_example_test(gpt_runs examples gpt_runs_test.sh gpt)
lockstep_example_test(gpt_local_steps examples gpt_local_steps_test.sh gpt)
lockstep_example_test(gpt_export examples gpt_export_test.sh gpt)
lockstep_example_test(gpt_zero examples gpt_zero_test.sh gpt)
lockstep_example_test(gpt_memory "examples;training" gpt_memory_test.sh gpt)
lockstep_example_test(gpt_training "examples;training" gpt_training_test.sh gpt)
lockstep_example_test(gpt_kill "examples;training" gpt_kill_test.sh gpt)
lockstep_example_test(gpt_elastic "examples;training" gpt_elastic_test.sh gpt)
set_tests_properties(examples.gpt_training examples.gpt_kill examples.gpt_elastic PROPERTIES PROCESSORS 2)

# The mirror run leaves its hash in this file, and the other runs with two replicas must match it.
set(hash_file "${CMAKE_CURRENT_BINARY_DIR}/two_replicas.hash")
foreach(layout single mirror workers namespaces)
  lockstep_example_test(training_${layout} "examples;training" training_test.sh fashion_mnist ${layout} "${hash_file}")
endforeach()
set_tests_properties(examples.training_mirror PROPERTIES PROCESSORS 2 FIXTURES_SETUP two_replicas_hash)
set_tests_properties(examples.training_workers examples.training_namespaces
                     PROPERTIES PROCESSORS 2 FIXTURES_REQUIRED two_replicas_hash)

if(TARGET fashion_mnist_cuda)
  lockstep_example_test(no_gpu "examples;cuda" no_gpu_test.sh fashion_mnist_cuda)
endif()

# fashion_mnist_cuda on the doubles of cudart, NCCL and cuBLAS. The sanitizer builds leave it out to save time.
if(NOT TARGET fashion_mnist_gpu_main OR CMAKE_CXX_FLAGS MATCHES "-fsanitize")
  return()
endif()

set(gpu_example "${PROJECT_SOURCE_DIR}/examples/fashion_mnist_cuda")
set(cublas_double "${PROJECT_SOURCE_DIR}/tests/cuda/doubles/cublas.cpp")
lockstep_add_doubled_kernels(fashion_mnist_doubled_kernels "${gpu_example}/kernels.cu")
target_link_libraries(fashion_mnist_doubled_kernels PRIVATE fashion_mnist_common)
target_compile_options(fashion_mnist_doubled_kernels PRIVATE -O2 -fno-fast-math -ffp-contract=off)

add_library(lockstep_cublas_double OBJECT "${cublas_double}")
lockstep_own_target(lockstep_cublas_double)
target_link_libraries(lockstep_cublas_double PRIVATE lockstep_cuda_doubles)
target_compile_options(lockstep_cublas_double PRIVATE -O3)

add_executable(fashion_mnist_doubled $<TARGET_OBJECTS:lockstep_cublas_double>)
add_executable(gpu_model_check gpu_model_check.cpp $<TARGET_OBJECTS:lockstep_cublas_double>)
target_link_libraries(fashion_mnist_doubled PRIVATE fashion_mnist_gpu_main)
foreach(program fashion_mnist_doubled gpu_model_check)
  lockstep_own_target(${program})
  target_link_libraries(${program} PRIVATE fashion_mnist_gpu_model fashion_mnist_doubled_kernels lockstep_doubled_cuda)
endforeach()

lockstep_example_test(doubled_model "examples;cuda" doubled_model_test.sh gpu_model_check)
lockstep_example_test(doubled_training "examples;cuda" doubled_training_test.sh fashion_mnist_doubled
                      $<TARGET_FILE:fashion_mnist>)
lockstep_example_test(doubled_resume "examples;cuda" resume_test.sh fashion_mnist_doubled $<TARGET_FILE:fashion_mnist>)
set_tests_properties(examples.doubled_resume PROPERTIES ENVIRONMENT "LAUNCHER=${PROJECT_BINARY_DIR}/bin/lockstep-run")
lockstep_example_test(doubled_modes "examples;cuda" doubled_modes_test.sh fashion_mnist_doubled $<TARGET_FILE:fashion_mnist>)

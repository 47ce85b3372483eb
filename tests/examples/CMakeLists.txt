if(NOT TARGET fashion_mnist)
  return()
endif()

find_package(ZLIB REQUIRED)
lockstep_add_program(examples_test dataset_test.cpp model_test.cpp)
target_link_libraries(examples_test PRIVATE lockstep_test_main fashion_mnist_cpu ZLIB::ZLIB)
add_test(NAME examples.units COMMAND examples_test)
set_tests_properties(examples.units PROPERTIES LABELS examples TIMEOUT 300)

# lockstep_example_test(NAME LABELS SCRIPT PROGRAM ARGUMENT...) runs a script on a built program.
function(lockstep_example_test name labels script program)
  add_test(NAME examples.${name}
           COMMAND bash "${CMAKE_CURRENT_SOURCE_DIR}/${script}" $<TARGET_FILE:${program}> ${ARGN})
  set_tests_properties(examples.${name} PROPERTIES LABELS "${labels}" TIMEOUT 600 SKIP_RETURN_CODE 77)
endfunction()

lockstep_example_test(hello examples hello_test.sh hello_all_reduce)
lockstep_example_test(bad_input examples bad_input_test.sh fashion_mnist)
lockstep_example_test(small_runs examples small_runs_test.sh fashion_mnist)

# The mirror run leaves its hash in this file, and the other runs with two replicas must match it.
set(hash_file "${CMAKE_CURRENT_BINARY_DIR}/two_replicas.hash")
foreach(layout single mirror workers namespaces)
  lockstep_example_test(training_${layout} "examples;training" training_test.sh fashion_mnist ${layout} "${hash_file}")
endforeach()
set_tests_properties(examples.training_mirror PROPERTIES PROCESSORS 2 FIXTURES_SETUP two_replicas_hash)
set_tests_properties(examples.training_workers examples.training_namespaces
                     PROPERTIES PROCESSORS 2 FIXTURES_REQUIRED two_replicas_hash)

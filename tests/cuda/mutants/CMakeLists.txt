find_package(Python3 REQUIRED COMPONENTS Interpreter)

set(mutants ${Python3_EXECUTABLE} "${CMAKE_CURRENT_SOURCE_DIR}/mutants.py")
set(mutated "${CMAKE_CURRENT_BINARY_DIR}/mutated")
file(GLOB originals CONFIGURE_DEPENDS "${PROJECT_SOURCE_DIR}/include/lockstep/cuda/*.hpp")
add_custom_command(OUTPUT "${mutated}/lockstep/cuda/engine.hpp" DEPENDS mutants.py ${originals}
                   COMMAND ${mutants} write "${PROJECT_SOURCE_DIR}/include" "${mutated}")

# Every file that includes the back end is compiled anew, so that no intact copy of a function can be linked in.
set(sources ../ordering_test.cpp ../support/gpu_job.cpp ../support/main.cpp ../support/strategies.cpp "${strategies}")
add_executable(cuda_mutants ${sources} "${mutated}/lockstep/cuda/engine.hpp")
set_source_files_properties("${strategies}" PROPERTIES LANGUAGE CXX)
set_source_files_properties(${sources} PROPERTIES OBJECT_DEPENDS "${mutated}/lockstep/cuda/engine.hpp")
target_include_directories(cuda_mutants BEFORE PRIVATE "${mutated}")
target_link_libraries(cuda_mutants PRIVATE lockstep_cuda_double_kernels lockstep_cuda_test_settings)
lockstep_own_target(cuda_mutants)
lockstep_leave_unoptimised(cuda_mutants)
set_target_properties(cuda_mutants PROPERTIES EXPORT_COMPILE_COMMANDS OFF UNITY_BUILD ON)

add_test(NAME cuda_mutants COMMAND ${mutants} run $<TARGET_FILE:cuda_mutants>)
set_tests_properties(cuda_mutants PROPERTIES LABELS cuda)

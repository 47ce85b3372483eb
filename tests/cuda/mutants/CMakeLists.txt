find_package(Python3 REQUIRED COMPONENTS Interpreter)

set(mutants ${Python3_EXECUTABLE} "${CMAKE_CURRENT_SOURCE_DIR}/mutants.py")
set(mutated "${CMAKE_CURRENT_BINARY_DIR}/mutated")
file(GLOB_RECURSE originals CONFIGURE_DEPENDS "${PROJECT_SOURCE_DIR}/include/lockstep/cuda/*")
add_custom_command(OUTPUT "${mutated}/lockstep/cuda/detail/engine.hpp" DEPENDS mutants.py ${originals}
                   COMMAND ${mutants} write "${PROJECT_SOURCE_DIR}/include" "${mutated}")

# Only the host part of the library holds the back end. This copy comes first, so the linker takes no intact one.
lockstep_add_bodies(lockstep_mutated_cuda_host OBJECT cpp impl/cuda_host.ipp)
target_sources(lockstep_mutated_cuda_host PRIVATE "${mutated}/lockstep/cuda/detail/engine.hpp")
target_include_directories(lockstep_mutated_cuda_host BEFORE PRIVATE "${mutated}")
target_link_libraries(lockstep_mutated_cuda_host PRIVATE lockstep::compiled lockstep_cuda_headers)
lockstep_leave_unoptimised(lockstep_mutated_cuda_host)
set_target_properties(lockstep_mutated_cuda_host PROPERTIES EXPORT_COMPILE_COMMANDS OFF)

add_executable(cuda_mutants)
target_link_libraries(cuda_mutants PRIVATE lockstep_mutated_cuda_host lockstep_cuda_tests lockstep_cuda_test_support
                                           lockstep_cuda_test_settings lockstep_doubled_cuda)

add_test(NAME cuda_mutants COMMAND ${mutants} run $<TARGET_FILE:cuda_mutants>)
set_tests_properties(cuda_mutants PROPERTIES LABELS "cuda;slow")

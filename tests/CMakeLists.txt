lockstep_require(doctest)

# For targets that take far longer to optimise than to run. The compiled library is not among them.
function(lockstep_leave_unoptimised)
  foreach(target IN LISTS ARGN)
    target_compile_options(${target} PRIVATE -O0)
  endforeach()
endfunction()

# Workers make a key file on first use, which must not go into the home of whoever runs the tests. ctest reads this file,
# and passes its own environment on to every test.
set(test_configuration "${CMAKE_CURRENT_BINARY_DIR}/configuration")
file(WRITE "${test_configuration}.cmake" "set(ENV{XDG_CONFIG_HOME} [==[${test_configuration}]==])\n")
set_property(DIRECTORY APPEND PROPERTY TEST_INCLUDE_FILES "${test_configuration}.cmake")

add_library(lockstep_test_main OBJECT support/main.cpp)
lockstep_own_target(lockstep_test_main)
target_link_libraries(lockstep_test_main PUBLIC lockstep_doctest)
target_include_directories(lockstep_test_main PUBLIC "${CMAKE_CURRENT_SOURCE_DIR}")
target_compile_definitions(lockstep_test_main PUBLIC DOCTEST_CONFIG_SUPER_FAST_ASSERTS
                           LOCKSTEP_TEST_DATA="${CMAKE_CURRENT_SOURCE_DIR}/data")
target_compile_definitions(lockstep_test_main PRIVATE LOCKSTEP_TEST_CONFIGURATION="${test_configuration}")

add_library(lockstep_test_support STATIC support/job.cpp support/network.cpp support/process.cpp)
lockstep_own_target(lockstep_test_support)
target_include_directories(lockstep_test_support PUBLIC "${CMAKE_CURRENT_SOURCE_DIR}")

# Under a sanitizer the library is too slow unless optimised, but its networking takes longer to optimise than to run.
# That part goes last, since a linker keeps the first copy of an inline function.
if(CMAKE_CXX_FLAGS MATCHES "-fsanitize")
  get_target_property(optimised lockstep_compiled SOURCES)
  set(networking ${optimised})
  list(FILTER networking INCLUDE REGEX "/network\\.cpp$")
  list(REMOVE_ITEM optimised ${networking})
  set_property(TARGET lockstep_compiled PROPERTY SOURCES ${optimised} ${networking})
  set_source_files_properties(${optimised} TARGET_DIRECTORY lockstep_compiled PROPERTIES COMPILE_OPTIONS -O1)
endif()

add_test(NAME free_ports COMMAND "${CMAKE_CURRENT_SOURCE_DIR}/support/free_ports_test.sh")

# One program for each folder. The large tests measure memory and replace operator new, as the sanitizers do.
set(folders conformance strategy net core cluster cpu data data/records train roles)
if(NOT CMAKE_CXX_FLAGS MATCHES "-fsanitize")
  list(APPEND folders large)
endif()
foreach(folder IN LISTS folders)
  file(GLOB sources CONFIGURE_DEPENDS "${folder}/*_test.cpp")
  cmake_path(GET folder FILENAME name)
  add_executable(${name}_test ${sources})
  lockstep_own_target(${name}_test)
  target_link_libraries(${name}_test PRIVATE lockstep_test_main lockstep_test_support)
  add_test(NAME ${name} COMMAND ${name}_test)
  set_tests_properties(${name} PROPERTIES LABELS ${name})
endforeach()
target_sources(data_test PRIVATE data/scenario.cpp)
target_link_libraries(data_test PRIVATE lockstep::records)
if(CMAKE_CXX_FLAGS MATCHES "-fsanitize")
  target_compile_definitions(data_test PRIVATE LOCKSTEP_DATA_SCENARIOS=30)
else()
  target_compile_definitions(data_test PRIVATE LOCKSTEP_DATA_SCENARIOS=120)
endif()
if(EXISTS /dev/shm)
  set_tests_properties(data PROPERTIES ENVIRONMENT TMPDIR=/dev/shm)  # it syncs over a thousand tiny files
endif()
target_link_libraries(records_test PRIVATE lockstep::records)
if(TARGET large_test)
  target_link_libraries(large_test PRIVATE lockstep::records)
endif()
lockstep_leave_unoptimised(lockstep_test_main strategy_test cluster_test net_test data_test records_test train_test
                           roles_test)
if(CMAKE_CXX_FLAGS MATCHES "-fsanitize")
  target_compile_options(conformance_test PRIVATE -O1)  # or it spends its time working out what to expect
endif()

if(CMAKE_CXX_FLAGS MATCHES "-Ofast")
  target_sources(core_test PRIVATE train/numerics_test.cpp train/reproducible_sum_test.cpp)  # that build has no train_test
else()
  lockstep_leave_unoptimised(core_test)
endif()

add_subdirectory(build)
add_subdirectory(docs)
add_subdirectory(compatibility)  # after docs, whose flags it takes
add_subdirectory(fuzz)
add_subdirectory(interop)
add_subdirectory(mpi)
add_subdirectory(outages)
add_subdirectory(packaging)
add_subdirectory(simulation)
if(LOCKSTEP_BUILDS_CUDA_HOST_CODE)
  add_subdirectory(cuda)
endif()
if(LOCKSTEP_LIBTORCH)
  add_subdirectory(libtorch)
endif()
if(LOCKSTEP_BUILD_EXAMPLES)
  add_subdirectory(examples)
  add_subdirectory(launch)
  add_subdirectory(launchers)
endif()
if(LOCKSTEP_BUILD_BENCH)
  add_subdirectory(bench)
endif()

# What the tsan preset builds.
add_custom_target(threaded_tests DEPENDS conformance_test strategy_test net_test core_test data_test train_test roles_test $<TARGET_NAME_IF_EXISTS:cuda_test>)

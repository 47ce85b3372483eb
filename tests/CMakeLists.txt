lockstep_require(doctest)

add_library(lockstep_test_main OBJECT support/main.cpp)
lockstep_own_target(lockstep_test_main)
target_link_libraries(lockstep_test_main PUBLIC lockstep_doctest)
target_include_directories(lockstep_test_main PUBLIC "${CMAKE_CURRENT_SOURCE_DIR}")
target_compile_definitions(lockstep_test_main PUBLIC DOCTEST_CONFIG_SUPER_FAST_ASSERTS
                           LOCKSTEP_TEST_DATA="${CMAKE_CURRENT_SOURCE_DIR}/data")

add_library(lockstep_test_support STATIC support/job.cpp support/network.cpp support/process.cpp)
lockstep_own_target(lockstep_test_support)
target_include_directories(lockstep_test_support PUBLIC "${CMAKE_CURRENT_SOURCE_DIR}")

# One program for each folder. The large tests measure memory and replace operator new, as the sanitizers do.
set(folders conformance strategy net core cluster cpu data)
if(NOT CMAKE_CXX_FLAGS MATCHES "-fsanitize")
  list(APPEND folders large)
endif()
foreach(folder IN LISTS folders)
  file(GLOB sources CONFIGURE_DEPENDS "${folder}/*_test.cpp")
  add_executable(${folder}_test ${sources})
  lockstep_own_target(${folder}_test)
  target_link_libraries(${folder}_test PRIVATE lockstep_test_main lockstep_test_support)
  add_test(NAME ${folder} COMMAND ${folder}_test)
  set_tests_properties(${folder} PROPERTIES LABELS ${folder})
endforeach()

add_subdirectory(build)
if(LOCKSTEP_BUILD_EXAMPLES)
  add_subdirectory(examples)
endif()
if(LOCKSTEP_BUILD_BENCH)
  add_subdirectory(bench)
endif()

lockstep_require(doctest)

add_library(lockstep_test_main OBJECT support/main.cpp)
lockstep_own_target(lockstep_test_main)
target_link_libraries(lockstep_test_main PUBLIC lockstep_doctest)
target_include_directories(lockstep_test_main PUBLIC "${CMAKE_CURRENT_SOURCE_DIR}")
target_compile_definitions(lockstep_test_main PUBLIC DOCTEST_CONFIG_SUPER_FAST_ASSERTS
                           LOCKSTEP_TEST_DATA="${CMAKE_CURRENT_SOURCE_DIR}/data")

foreach(folder examples bench)
  if(EXISTS "${CMAKE_CURRENT_SOURCE_DIR}/${folder}/CMakeLists.txt")
    add_subdirectory(${folder})
  endif()
endforeach()

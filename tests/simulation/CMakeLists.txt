# The first schedule with 1,024 workers is the hundredth, which slow builds stop short of.
set(schedules 2000)
if(CMAKE_CXX_FLAGS MATCHES "-fsanitize|-O0" OR CMAKE_BUILD_TYPE STREQUAL "Debug")
  set(schedules 99)
endif()

add_executable(simulation_test membership_test.cpp simulation_test.cpp tcp_test.cpp)
lockstep_own_target(simulation_test)
target_link_libraries(simulation_test PRIVATE lockstep_test_main)
target_compile_definitions(simulation_test PRIVATE LOCKSTEP_SIMULATION_SCHEDULES=${schedules})
add_test(NAME simulation COMMAND simulation_test)
set_tests_properties(simulation PROPERTIES LABELS simulation)

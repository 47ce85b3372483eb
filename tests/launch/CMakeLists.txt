add_executable(launch_test launch_test.cpp replacement_test.cpp session_test.cpp)
lockstep_launcher_target(launch_test)
lockstep_leave_unoptimised(launch_test)
target_link_libraries(launch_test PRIVATE lockstep_launcher lockstep_test_main)
add_test(NAME launch.units COMMAND launch_test)

set(programs $<TARGET_FILE:lockstep-run> $<TARGET_FILE:hello_all_reduce>)
add_test(NAME launch.local COMMAND bash "${CMAKE_CURRENT_SOURCE_DIR}/local_test.sh" ${programs})
set_tests_properties(launch.units launch.local PROPERTIES LABELS launch TIMEOUT 300)
foreach(name outage survivor)
  add_test(NAME launch.${name} COMMAND bash "${CMAKE_CURRENT_SOURCE_DIR}/${name}_test.sh" $<TARGET_FILE:lockstep-run>
                                       $<TARGET_FILE:outage_trainer>)
  set_tests_properties(launch.${name} PROPERTIES LABELS launch TIMEOUT 300 SKIP_RETURN_CODE 77)
endforeach()
if(TARGET fashion_mnist)
  add_test(NAME launch.ssh COMMAND bash "${CMAKE_CURRENT_SOURCE_DIR}/ssh_test.sh" ${programs} $<TARGET_FILE:fashion_mnist>)
  set_tests_properties(launch.ssh PROPERTIES LABELS "launch;training" TIMEOUT 420 SKIP_RETURN_CODE 77)
  add_test(NAME launch.elastic COMMAND bash "${CMAKE_CURRENT_SOURCE_DIR}/elastic_test.sh" $<TARGET_FILE:lockstep-run>
                                       $<TARGET_FILE:fashion_mnist>)
  add_test(NAME launch.roles COMMAND bash "${CMAKE_CURRENT_SOURCE_DIR}/roles_test.sh" $<TARGET_FILE:lockstep-run>
                                     $<TARGET_FILE:fashion_mnist>)
  set_tests_properties(launch.elastic launch.roles PROPERTIES LABELS "launch;training" TIMEOUT 300)
endif()

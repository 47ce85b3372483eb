# The script builds these, outside the checkout. The target is here to put them in compile_commands.json, for clang-tidy.
set(shim "${PROJECT_SOURCE_DIR}/examples/c_trainer")
add_library(lockstep_consumer_sources OBJECT EXCLUDE_FROM_ALL consumer/main.cpp consumer/uses_records.cpp
            "${shim}/shim.cpp" "${shim}/strategy.cpp")
lockstep_own_target(lockstep_consumer_sources)
target_link_libraries(lockstep_consumer_sources PRIVATE lockstep::records)
set(components records)
if(TARGET lockstep::cuda)
  target_sources(lockstep_consumer_sources PRIVATE consumer/uses_cuda.cpp)
  target_link_libraries(lockstep_consumer_sources PRIVATE lockstep_cuda_headers)
  string(APPEND components " cuda")
endif()

if(NOT LOCKSTEP_INSTALL OR NOT TARGET lockstep-run)
  return()
endif()
foreach(route find_package archive pkg_config fetch subdirectory bare)
  add_test(NAME packaging.${route} COMMAND "${CMAKE_CURRENT_SOURCE_DIR}/route.sh" ${route} "${PROJECT_BINARY_DIR}")
  set_tests_properties(packaging.${route} PROPERTIES LABELS build
                       ENVIRONMENT "CXX=${CMAKE_CXX_COMPILER};COMPONENTS=${components}")
endforeach()

# The script builds these, outside the checkout. The target is here to put them in compile_commands.json, for clang-tidy.
set(shim "${PROJECT_SOURCE_DIR}/examples/c_trainer")
add_library(lockstep_consumer_sources OBJECT EXCLUDE_FROM_ALL consumer/main.cpp consumer/uses_records.cpp
            "${shim}/shim.cpp")
lockstep_own_target(lockstep_consumer_sources)
set_source_files_properties(consumer/uses_records.cpp consumer/uses_cuda.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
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
# Each of these compiles the whole library, so all but one are left to `tests/run --full`.
foreach(route find_package archive pkg_config fetch subdirectory bare)
  foreach(mode header-only compiled)
    set(labels build slow)
    if("${route}:${mode}" STREQUAL "find_package:header-only")
      set(labels build)
    elseif("${route}:${mode}" STREQUAL "archive:header-only")
      continue()  # it builds examples/c_trainer as it is
    endif()
    add_test(NAME packaging.${route}.${mode}
             COMMAND "${CMAKE_CURRENT_SOURCE_DIR}/route.sh" ${route} ${mode} "${PROJECT_BINARY_DIR}")
    set_tests_properties(packaging.${route}.${mode} PROPERTIES LABELS "${labels}" COST 60
                         ENVIRONMENT "CXX=${CMAKE_CXX_COMPILER};COMPONENTS=${components}")
  endforeach()
endforeach()

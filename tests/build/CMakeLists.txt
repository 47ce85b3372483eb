foreach(check layering misuse modes)
  add_test(NAME ${check} COMMAND "${CMAKE_CURRENT_SOURCE_DIR}/${check}.sh" "${CMAKE_CXX_COMPILER}")
  set_tests_properties(${check} PROPERTIES LABELS build)
endforeach()
foreach(check messages reference)
  add_test(NAME ${check} COMMAND "${CMAKE_CURRENT_SOURCE_DIR}/${check}.py")
  set_tests_properties(${check} PROPERTIES LABELS build)
endforeach()

# The script compiles this by hand. The target is here to put it in compile_commands.json, for clang-tidy.
add_library(lockstep_build_checks OBJECT EXCLUDE_FROM_ALL misuse.cpp)
lockstep_own_target(lockstep_build_checks)

add_test(NAME check_skips COMMAND "${CMAKE_CURRENT_SOURCE_DIR}/check_skips_test.sh")
set_tests_properties(check_skips PROPERTIES LABELS build)

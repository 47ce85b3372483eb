set(LOCKSTEP_DOCS_WITH "" CACHE STRING "More arguments for tests/docs/check.py, such as --with;mpi;-I/opt/mpi/include")

function(lockstep_include_flags result target)
  set(${result} "-I$<JOIN:$<TARGET_PROPERTY:${target},INTERFACE_INCLUDE_DIRECTORIES>,;-I>" PARENT_SCOPE)
endfunction()

lockstep_include_flags(flags lockstep_records)
if(TARGET lockstep::cuda)
  lockstep_include_flags(cuda_flags lockstep_cuda_headers)
  string(APPEND flags ";--with;cuda;${cuda_flags}")
endif()

add_test(NAME docs COMMAND "${CMAKE_CURRENT_SOURCE_DIR}/check.py" "${CMAKE_CXX_COMPILER}" "${flags}" ${LOCKSTEP_DOCS_WITH}
         COMMAND_EXPAND_LISTS)
set_tests_properties(docs PROPERTIES LABELS build)

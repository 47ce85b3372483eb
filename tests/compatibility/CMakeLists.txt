# The released manual's C++ compiles, unchanged, in both modes. The flags are those that tests/docs/ works out.
get_directory_property(flags DIRECTORY ../docs DEFINITION lockstep_manual_flags)
get_directory_property(parts DIRECTORY ../docs DEFINITION lockstep_manual_parts)
set(MPI_CXX_SKIP_MPICXX ON)
find_package(MPI QUIET COMPONENTS CXX)  # the flags name its target, which is local to a folder
list(TRANSFORM parts TOUPPER)
list(TRANSFORM parts PREPEND -DLOCKSTEP_MANUAL_WITH_)

function(lockstep_add_compatibility_test name)
  add_test(NAME ${name} COMMAND "${CMAKE_CXX_COMPILER}" "${flags}" ${parts} ${ARGN}
                                -x c++ "${CMAKE_CURRENT_SOURCE_DIR}/released.inc" COMMAND_EXPAND_LISTS)
  set_tests_properties(${name} PROPERTIES LABELS build)
endfunction()

lockstep_add_compatibility_test(released_manual_header_only)
lockstep_add_compatibility_test(released_manual_compiled -DLOCKSTEP_SEPARATE_COMPILATION)
set_property(TEST released_manual_header_only APPEND PROPERTY LABELS slow)

# Appends TARGET's include folders to lockstep_manual_flags.
macro(lockstep_manual_includes target)
  string(APPEND lockstep_manual_flags ";-I$<JOIN:$<TARGET_PROPERTY:${target},INTERFACE_INCLUDE_DIRECTORIES>,;-I>")
endmacro()

# How the manual's C++ is compiled, and which of its optional parts this machine can. tests/compatibility/ uses both too.
# A page's `main` is in a namespace, where it would need a `return`.
set(lockstep_manual_flags -std=c++20 -fsyntax-only -Werror=unused-result -Werror=narrowing -Wno-return-type)
set(lockstep_manual_parts "")
if(TARGET lockstep::cuda)
  # The doubles stand in for what only nvcc can read. Their shadow folder must come before include/.
  list(APPEND lockstep_manual_flags "-I${PROJECT_SOURCE_DIR}/tests/cuda/doubles/shadow" "-I${PROJECT_SOURCE_DIR}/tests/cuda"
                                    -include doubles/kernel_shim.hpp -include support/chevrons.hpp)
  lockstep_manual_includes(lockstep_cuda_headers)
  list(APPEND lockstep_manual_parts cuda)
endif()
lockstep_manual_includes(lockstep_records)
set(MPI_CXX_SKIP_MPICXX ON)
find_package(MPI QUIET COMPONENTS CXX)
if(MPI_CXX_FOUND)
  list(APPEND lockstep_manual_flags -DOMPI_SKIP_MPICXX)
  lockstep_manual_includes(MPI::MPI_CXX)
  list(APPEND lockstep_manual_parts mpi)
endif()
if(LOCKSTEP_LIBTORCH)
  lockstep_manual_includes(torch)
  list(APPEND lockstep_manual_parts libtorch)
endif()

list(TRANSFORM lockstep_manual_parts PREPEND "--with;" OUTPUT_VARIABLE with)
# Separate compilation is the quicker mode; released_manual_header_only covers the other under --full.
add_test(NAME docs COMMAND "${CMAKE_CURRENT_SOURCE_DIR}/check.py" "${CMAKE_CXX_COMPILER}" "${lockstep_manual_flags}" ${with}
         -DLOCKSTEP_SEPARATE_COMPILATION COMMAND_EXPAND_LISTS)
set_tests_properties(docs PROPERTIES LABELS build)

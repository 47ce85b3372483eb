# The peers that bench/run peers times. Each is built if its library is installed.

# Gloo's sums, and MPI's of bfloat16, are compiled by their caller. At -O2 they would add one element at a time.
set(vectorised -O3 $<$<NOT:$<BOOL:${CMAKE_CROSSCOMPILING}>>:-march=native>)

set(MPI_CXX_SKIP_MPICXX ON)
find_package(MPI QUIET COMPONENTS CXX)
if(MPI_CXX_FOUND)
  lockstep_add_program(mpi_peer mpi_peer.cpp)
  target_link_libraries(mpi_peer PRIVATE lockstep_bench_common MPI::MPI_CXX)
  target_compile_options(mpi_peer PRIVATE ${vectorised})
  lockstep_add_program(mpi_bench EXCLUDE_FROM_ALL ../mpi_bench/main.cpp)
  target_link_libraries(mpi_bench PRIVATE lockstep_bench_common MPI::MPI_CXX)
endif()

find_path(LOCKSTEP_GLOO_INCLUDE_DIR gloo/allreduce.h)
find_library(LOCKSTEP_GLOO_LIBRARY gloo)
if(LOCKSTEP_GLOO_INCLUDE_DIR AND LOCKSTEP_GLOO_LIBRARY)
  lockstep_add_program(gloo_peer gloo_peer.cpp)
  target_include_directories(gloo_peer SYSTEM PRIVATE "${LOCKSTEP_GLOO_INCLUDE_DIR}")
  target_link_libraries(gloo_peer PRIVATE lockstep_bench_common "${LOCKSTEP_GLOO_LIBRARY}")
  target_compile_options(gloo_peer PRIVATE ${vectorised})
endif()

# bench/run peers looks for the three below and sets these variables. They are built only when named, so that a prefix
# which has since been removed breaks no other build.
set(LOCKSTEP_OPEN_MPI_WRAPPER "" CACHE FILEPATH "Another Open MPI's mpicxx, to build open_mpi_peer with")
set(LOCKSTEP_MPICH_WRAPPER "" CACHE FILEPATH "MPICH's mpicxx, to build mpich_peer with")
set(LOCKSTEP_ONECCL_ROOT "" CACHE PATH "The prefix of oneCCL, to build oneccl_peer with")

# FindMPI serves one MPI a project, so the wrapper is called as it is, around this build's compiler.
function(lockstep_add_mpi_peer name wrapper)
  if(NOT EXISTS "${wrapper}")
    return()
  endif()
  set(program "${PROJECT_BINARY_DIR}/bin/${name}")
  cmake_path(GET wrapper PARENT_PATH folder)
  separate_arguments(flags UNIX_COMMAND "${CMAKE_CXX_FLAGS}")
  add_custom_command(
    OUTPUT "${program}"
    COMMAND "${CMAKE_COMMAND}" -E env "MPICH_CXX=${CMAKE_CXX_COMPILER}" "OMPI_CXX=${CMAKE_CXX_COMPILER}" "${wrapper}"
            -std=c++20 ${flags} ${vectorised}
            "$<$<NOT:$<BOOL:${LOCKSTEP_HEADER_ONLY}>>:-DLOCKSTEP_SEPARATE_COMPILATION>" -DMPICH_SKIP_MPICXX
            -DOMPI_SKIP_MPICXX "-I${PROJECT_SOURCE_DIR}/bench" "-I${PROJECT_SOURCE_DIR}/include" -MD -MF ${name}.d
            "${CMAKE_CURRENT_SOURCE_DIR}/mpi_peer.cpp" "$<TARGET_FILE:lockstep_bench_common>"
            "$<$<NOT:$<BOOL:${LOCKSTEP_HEADER_ONLY}>>:$<TARGET_FILE:lockstep_compiled>>"
            "-Wl,-rpath,${folder}/../lib" -o "${program}"
    DEPENDS mpi_peer.cpp lockstep_bench_common
    DEPFILE ${name}.d
    VERBATIM COMMAND_EXPAND_LISTS)
  add_custom_target(${name} DEPENDS "${program}")
endfunction()

lockstep_add_mpi_peer(open_mpi_peer "${LOCKSTEP_OPEN_MPI_WRAPPER}")
lockstep_add_mpi_peer(mpich_peer "${LOCKSTEP_MPICH_WRAPPER}")

if(EXISTS "${LOCKSTEP_ONECCL_ROOT}/include/oneapi/ccl.hpp")
  # Where there are two builds, the one that needs no SYCL has a folder of its own.
  find_library(oneccl_library libccl.so PATHS "${LOCKSTEP_ONECCL_ROOT}/lib" PATH_SUFFIXES ccl/cpu/lib cpu
               NO_DEFAULT_PATH NO_CACHE)
  if(oneccl_library)
    lockstep_add_program(oneccl_peer EXCLUDE_FROM_ALL oneccl_peer.cpp)
    target_include_directories(oneccl_peer SYSTEM PRIVATE "${LOCKSTEP_ONECCL_ROOT}/include")
    target_link_libraries(oneccl_peer PRIVATE lockstep_bench_common "${oneccl_library}")
  endif()
endif()

# The peers that compare-peers times. Each is built if its library is installed.

set(MPI_CXX_SKIP_MPICXX ON)
find_package(MPI QUIET COMPONENTS CXX)
if(MPI_CXX_FOUND)
  lockstep_add_program(mpi_peer mpi_peer.cpp)
  target_link_libraries(mpi_peer PRIVATE lockstep_bench_common MPI::MPI_CXX)
endif()

find_path(LOCKSTEP_GLOO_INCLUDE_DIR gloo/allreduce.h)
find_library(LOCKSTEP_GLOO_LIBRARY gloo)
if(LOCKSTEP_GLOO_INCLUDE_DIR AND LOCKSTEP_GLOO_LIBRARY)
  lockstep_add_program(gloo_peer gloo_peer.cpp)
  target_include_directories(gloo_peer SYSTEM PRIVATE "${LOCKSTEP_GLOO_INCLUDE_DIR}")
  target_link_libraries(gloo_peer PRIVATE lockstep_bench_common "${LOCKSTEP_GLOO_LIBRARY}")
  # Gloo's sum is a template that its caller compiles. At -O2 it would add one element at a time.
  target_compile_options(gloo_peer PRIVATE -O3 $<$<NOT:$<BOOL:${CMAKE_CROSSCOMPILING}>>:-march=native>)
endif()

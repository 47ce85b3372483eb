option(LOCKSTEP_EXAMPLES_NATIVE "Build the examples' matrix products for this machine's CPU, and no older one" ON)

include(CheckCXXCompilerFlag)
lockstep_require(cli11)
lockstep_require(eigen)

# Flags and exit statuses, for any device.
add_library(examples_common STATIC flags.cpp layout.cpp link_flags.cpp main_status.cpp)
lockstep_own_target(examples_common)
target_include_directories(examples_common PUBLIC "${CMAKE_CURRENT_SOURCE_DIR}/..")
target_link_libraries(examples_common PRIVATE lockstep_cli11)
target_compile_options(examples_common PRIVATE -O0)  # it takes far longer to optimise than to run

# Eigen picks its instructions, and with them its alignment, at compile time. FILE alone of its program includes it, so
# no other can disagree. Gradients may round differently between CPUs: all replicas still get the same sum.
function(lockstep_example_uses_eigen target file)
  target_link_libraries(${target} PRIVATE lockstep_eigen)
  # g++ needs both to vectorise a loop of unknown length with a comparison in it. Neither changes a result.
  set(flags -O3 -fno-trapping-math)
  if(LOCKSTEP_EXAMPLES_NATIVE AND NOT CMAKE_CROSSCOMPILING)
    check_cxx_compiler_flag(-march=native LOCKSTEP_HAS_MARCH_NATIVE)
    if(LOCKSTEP_HAS_MARCH_NATIVE)
      list(APPEND flags -march=native)
    endif()
  endif()
  # g++ 12 warns about its own AVX-512 intrinsics once Eigen has inlined them.
  if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU" AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 13)
    list(APPEND flags -Wno-maybe-uninitialized -Wno-uninitialized)
  endif()
  set_property(SOURCE ${file} APPEND PROPERTY COMPILE_OPTIONS ${flags})
endfunction()

# How lockstep's own examples, benchmarks and tests are built. None of this reaches a project that uses the library.

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CXX_FLAGS MATCHES "-O")
  string(APPEND CMAKE_CXX_FLAGS " -O2")
endif()

set(lockstep_own_library lockstep::compiled)
if(LOCKSTEP_HEADER_ONLY)
  set(lockstep_own_library lockstep::lockstep)
endif()

add_library(lockstep_own_flags INTERFACE)
set(lockstep_cxx_warnings
  -Wall -Wextra -Wpedantic -Wconversion -Wsign-conversion -Wshadow -Wold-style-cast -Wcast-qual -Wdouble-promotion
  -Wnon-virtual-dtor -Woverloaded-virtual -Wimplicit-fallthrough -Wformat=2 -Wundef)
# The host code that nvcc generates would trip the rest. The tests compile the same files as C++, with all of them.
set(lockstep_cuda_warnings -Xcompiler=-Wall,-Wextra -Xptxas=-warn-spills,-warn-lmem-usage)
if(LOCKSTEP_WARNINGS_AS_ERRORS)
  list(APPEND lockstep_cxx_warnings -Werror)
  list(APPEND lockstep_cuda_warnings -Werror=all-warnings)
endif()
target_compile_options(lockstep_own_flags INTERFACE "$<$<COMPILE_LANGUAGE:CXX>:${lockstep_cxx_warnings}>"
                                                   "$<$<COMPILE_LANGUAGE:CUDA>:${lockstep_cuda_warnings}>")

# Compiles TARGET's files as one, since the headers that they share take longer than they do. A lone file stays as it
# is: compilers keep some warnings for the main file.
function(lockstep_merge_sources target)
  get_target_property(sources ${target} SOURCES)
  list(FILTER sources INCLUDE REGEX "\\.cpp$")
  list(LENGTH sources count)
  if(count GREATER 1)
    set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
  endif()
endfunction()

# Gives TARGET the library, standard C++20 and the warnings.
function(lockstep_own_target target)
  target_link_libraries(${target} PRIVATE ${lockstep_own_library} lockstep_own_flags)
  set_target_properties(${target} PROPERTIES CXX_EXTENSIONS OFF CXX_SCAN_FOR_MODULES OFF)
  if(LOCKSTEP_MERGE_SOURCES)
    # At the end of the folder, when the target has all its files.
    cmake_language(EVAL CODE "cmake_language(DEFER CALL lockstep_merge_sources ${target})")
  endif()
endfunction()

# lockstep_add_program(NAME SOURCE...) builds bin/NAME.
function(lockstep_add_program name)
  add_executable(${name} ${ARGN})
  lockstep_own_target(${name})
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/bin")
endfunction()

# Defines lockstep_libtorch. Only this search sees the prefix: a conda one has its own OpenSSL, iconv and much else.
function(lockstep_find_libtorch)
  list(PREPEND CMAKE_PREFIX_PATH "${LOCKSTEP_LIBTORCH}")
  find_package(Torch REQUIRED)
  add_library(lockstep_libtorch INTERFACE)
  target_link_libraries(lockstep_libtorch INTERFACE torch)
  target_link_directories(lockstep_libtorch INTERFACE "${LOCKSTEP_LIBTORCH}/lib")  # for conda's newer libstdc++
endfunction()

# lockstep_require(NAME) defines the target lockstep_NAME for a header-only dependency. It takes the system's copy, and
# otherwise fetches a pinned release. Only the headers are used, so no dependency's own build runs.

# NAME: a header that marks it, its folder in a system's include path, its folder in the repository, repository, tag.
set(lockstep_source_asio asio.hpp . asio/include https://github.com/chriskohlhoff/asio.git asio-1-30-2)
set(lockstep_source_json nlohmann/json.hpp . single_include https://github.com/nlohmann/json.git v3.11.3)
set(lockstep_source_protozero protozero/pbf_reader.hpp . include https://github.com/mapbox/protozero.git v1.7.1)
set(lockstep_source_doctest doctest/doctest.h . . https://github.com/doctest/doctest.git v2.4.11)
set(lockstep_source_cli11 CLI/CLI.hpp . include https://github.com/CLIUtils/CLI11.git v2.4.2)
set(lockstep_source_eigen Eigen/Core eigen3 . https://gitlab.com/libeigen/eigen.git 3.4.0)

# Sets RESULT to the folder of NAME's installed headers, or to something false.
function(lockstep_find_headers name result)
  list(POP_FRONT lockstep_source_${name} header system_folder)
  string(TOUPPER "LOCKSTEP_${name}_INCLUDE_DIR" location)
  find_path(${location} ${header} PATH_SUFFIXES ${system_folder})
  set(${result} "${${location}}" PARENT_SCOPE)
endfunction()

function(lockstep_require name)
  if(TARGET lockstep_${name})
    return()
  endif()
  lockstep_find_headers(${name} headers)
  if(NOT headers)
    list(POP_FRONT lockstep_source_${name} header system_folder source_folder repository tag)
    include(FetchContent)
    message(STATUS "lockstep: ${header} is not installed; fetching ${tag} from ${repository}")
    FetchContent_Declare(lockstep_${name} GIT_REPOSITORY ${repository} GIT_TAG ${tag} GIT_SHALLOW ON
                         SOURCE_SUBDIR headers-only)
    FetchContent_MakeAvailable(lockstep_${name})
    set(headers "${lockstep_${name}_SOURCE_DIR}/${source_folder}")
  endif()
  cmake_path(SET headers NORMALIZE "${headers}")
  add_library(lockstep_${name} INTERFACE)
  target_include_directories(lockstep_${name} SYSTEM INTERFACE "${headers}")
endfunction()

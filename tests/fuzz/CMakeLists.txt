if(NOT (CMAKE_CXX_COMPILER_ID STREQUAL "Clang" AND CMAKE_CXX_FLAGS MATCHES "-fsanitize=address"))
  # Never built. It puts the files in compile_commands.json, for clang-tidy.
  add_library(lockstep_fuzz_sources OBJECT EXCLUDE_FROM_ALL cluster_targets.cpp entry.cpp net_targets.cpp
                                                            record_targets.cpp checkpoint_targets.cpp
                                                            planted_targets.cpp)
  lockstep_own_target(lockstep_fuzz_sources)
  target_link_libraries(lockstep_fuzz_sources PRIVATE lockstep::records)
  target_include_directories(lockstep_fuzz_sources PRIVATE ..)
  target_compile_definitions(lockstep_fuzz_sources PRIVATE LOCKSTEP_FUZZ_TARGET=frames)
  return()
endif()

# Targets share these, because the headers take long to compile.
foreach(part net cluster record checkpoint planted)
  add_library(lockstep_fuzz_${part} OBJECT ${part}_targets.cpp)
  lockstep_own_target(lockstep_fuzz_${part})
  target_include_directories(lockstep_fuzz_${part} PUBLIC ..)
  target_compile_options(lockstep_fuzz_${part} PUBLIC -fsanitize=fuzzer-no-link)
endforeach()
target_link_libraries(lockstep_fuzz_record PUBLIC lockstep::records)

add_custom_target(fuzzers)

function(lockstep_build_fuzzer target part)
  add_executable(${target}_fuzzer entry.cpp)
  add_dependencies(fuzzers ${target}_fuzzer)
  lockstep_own_target(${target}_fuzzer)
  target_compile_definitions(${target}_fuzzer PRIVATE LOCKSTEP_FUZZ_TARGET=${target})
  target_link_libraries(${target}_fuzzer PRIVATE lockstep_fuzz_${part})
  target_link_options(${target}_fuzzer PRIVATE -fsanitize=fuzzer)
endfunction()

# Builds TARGET_fuzzer, and a test of RUNS inputs that grow from seeds/TARGET. It keeps no corpus, so that one run does
# not steer the next. For a long run: TARGET_fuzzer -max_total_time=600 NEW_FOLDER tests/fuzz/seeds/TARGET
function(lockstep_add_fuzzer target part runs)
  lockstep_build_fuzzer(${target} ${part})
  file(GLOB seeds CONFIGURE_DEPENDS "seeds/${target}/*")
  list(JOIN seeds "," seeds)
  add_test(NAME fuzz_${target} COMMAND ${target}_fuzzer -seed=1 -runs=${runs} -max_len=1024 -verbosity=0
                                       "-seed_inputs=${seeds}" "-artifact_prefix=${CMAKE_CURRENT_BINARY_DIR}/${target}-")
  set_tests_properties(fuzz_${target} PROPERTIES LABELS fuzz)
endfunction()

lockstep_add_fuzzer(frames net 6000)
lockstep_add_fuzzer(handshake net 4000)
lockstep_add_fuzzer(cluster cluster 10000)
lockstep_add_fuzzer(node_list cluster 10000)
lockstep_add_fuzzer(tfrecord record 3000)
lockstep_add_fuzzer(example record 10000)
lockstep_add_fuzzer(checkpoint checkpoint 10000)

lockstep_build_fuzzer(planted planted)
add_test(NAME fuzz_finds_a_late_fault COMMAND planted_fuzzer -seed=1 -runs=30000 -verbosity=0
                                              "-exact_artifact_path=${CMAKE_CURRENT_BINARY_DIR}/planted-input")
set_tests_properties(fuzz_finds_a_late_fault PROPERTIES LABELS fuzz PASS_REGULAR_EXPRESSION
                                                        "AddressSanitizer: stack-use-after-return")

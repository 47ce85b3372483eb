# The launcher uses the library header-only. It needs little of it, and lockstep::compiled would make a build of the
# launcher alone compile the networking too.
function(lockstep_launcher_target target)
  target_link_libraries(${target} PRIVATE lockstep::lockstep lockstep_own_flags)
  set_target_properties(${target} PROPERTIES CXX_EXTENSIONS OFF CXX_SCAN_FOR_MODULES OFF)
  # Merged, it builds several times as fast. Unoptimised builds keep the files apart, to rebuild one quickly.
  if(LOCKSTEP_MERGE_SOURCES OR NOT CMAKE_CXX_FLAGS MATCHES "-O0")
    lockstep_merge_sources(${target})
  endif()
endfunction()

add_library(lockstep_launcher STATIC
  agent/agent.cpp agent/agent_socket.cpp agent/frame_stream.cpp agent/launcher_link.cpp agent/member_files.cpp
  agent/ports.cpp agent/probe.cpp agent/processor.cpp agent/session.cpp agent/worker_processes.cpp
  console/async_writer.cpp console/console.cpp console/lines.cpp console/table.cpp console/task_output.cpp
  doctor/doctor.cpp doctor/estimate.cpp
  job/evaluator_monitor.cpp job/policy.cpp job/replacement.cpp job/summary.cpp job/supervisor.cpp
  job/task_environment.cpp job/worker_record.cpp
  options/command_line.cpp options/host_list.cpp options/hosts.cpp options/options.cpp options/task_id.cpp
  remote/agents.cpp remote/host_link.cpp remote/link_process.cpp remote/reconnector.cpp remote/routes.cpp
  remote/ssh.cpp
  system/pipes.cpp system/process.cpp system/signal_queue.cpp system/this_host.cpp)
lockstep_launcher_target(lockstep_launcher)
target_include_directories(lockstep_launcher PUBLIC "${PROJECT_SOURCE_DIR}/examples")

add_executable(lockstep-run main.cpp)
lockstep_launcher_target(lockstep-run)
target_link_libraries(lockstep-run PRIVATE lockstep_launcher)
set_target_properties(lockstep-run PROPERTIES RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/bin")

# It sends itself to the other hosts, so it is small, and needs nothing there but the C library.
if(NOT CMAKE_CXX_FLAGS MATCHES "-fsanitize|-O0")
  target_compile_options(lockstep_launcher PRIVATE -Os)
  target_compile_options(lockstep-run PRIVATE -Os)
  target_link_options(lockstep-run PRIVATE -s)
endif()
include(CheckLinkerFlag)
check_linker_flag(CXX -static-libstdc++ LOCKSTEP_HAS_STATIC_LIBSTDCXX)
if(LOCKSTEP_HAS_STATIC_LIBSTDCXX AND NOT CMAKE_CXX_FLAGS MATCHES "-fsanitize")
  target_link_options(lockstep-run PRIVATE -static-libstdc++ -static-libgcc)
endif()
target_link_options(lockstep-run PRIVATE LINKER:--as-needed,--gc-sections)

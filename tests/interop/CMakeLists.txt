# Only python_test.sh needs these.
foreach(peer safetensors_peer tensorboard_peer tensorflow_peer)
  lockstep_add_program(${peer} ${peer}.cpp)
  target_include_directories(${peer} PRIVATE ..)
  target_link_libraries(${peer} PRIVATE lockstep::records)
  set_target_properties(${peer} PROPERTIES EXCLUDE_FROM_ALL ON)
endforeach()

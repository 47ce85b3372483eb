# Only tensorflow_test.sh needs it.
lockstep_add_program(tensorflow_peer tensorflow_peer.cpp)
target_link_libraries(tensorflow_peer PRIVATE lockstep::records)
set_target_properties(tensorflow_peer PROPERTIES EXCLUDE_FROM_ALL ON)

# Only tensorboard_test.sh needs it.
lockstep_add_program(tensorboard_peer tensorboard_peer.cpp)
target_link_libraries(tensorboard_peer PRIVATE lockstep::records)
set_target_properties(tensorboard_peer PROPERTIES EXCLUDE_FROM_ALL ON)

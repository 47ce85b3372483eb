lockstep_add_program(checkpoint_bench main.cpp)
target_include_directories(checkpoint_bench PRIVATE ..)
target_link_libraries(checkpoint_bench PRIVATE lockstep_cli11)

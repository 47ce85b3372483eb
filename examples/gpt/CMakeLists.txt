# All that knows nothing of replicas.
add_library(gpt_model STATIC adamw.cpp config.cpp options.cpp parameters.cpp products.cpp sample.cpp tokens.cpp)
lockstep_own_target(gpt_model)
target_link_libraries(gpt_model PUBLIC examples_common)
lockstep_example_uses_eigen(gpt_model products.cpp)
# Under --update plain every replica applies the update for itself, so it must round alike on every CPU.
set_property(SOURCE adamw.cpp APPEND PROPERTY COMPILE_OPTIONS -O3 -fno-fast-math -fno-math-errno -ffp-contract=off)
set_property(SOURCE config.cpp APPEND PROPERTY COMPILE_OPTIONS -O0)  # it takes far longer to optimise than to run

lockstep_add_program(gpt main.cpp model_files.cpp train.cpp)
target_link_libraries(gpt PRIVATE gpt_model lockstep::records)

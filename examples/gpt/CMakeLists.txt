# All that knows nothing of replicas.
add_library(gpt_model STATIC adamw.cpp options.cpp parameters.cpp products.cpp sample.cpp tokens.cpp)
lockstep_own_target(gpt_model)
target_link_libraries(gpt_model PUBLIC examples_common)
lockstep_example_uses_eigen(gpt_model products.cpp)
# Under --update plain every replica applies the update for itself, so it must round alike on every CPU.
set_property(SOURCE adamw.cpp APPEND PROPERTY COMPILE_OPTIONS -O3 -fno-fast-math -fno-math-errno -ffp-contract=off)

lockstep_add_program(gpt main.cpp train.cpp)
target_link_libraries(gpt PRIVATE gpt_model lockstep::records)

find_package(ZLIB REQUIRED)

# Flags, data and output: all that does not depend on the device.
add_library(fashion_mnist_common STATIC dataset.cpp idx_file.cpp options.cpp program.cpp progress.cpp report.cpp
            server_flags.cpp weights.cpp)
lockstep_own_target(fashion_mnist_common)
target_include_directories(fashion_mnist_common PUBLIC "${CMAKE_CURRENT_SOURCE_DIR}")
target_link_libraries(fashion_mnist_common PUBLIC examples_common PRIVATE ZLIB::ZLIB)

# The CPU's loops. The GPU program has its evaluator and ps tasks from here too.
add_library(fashion_mnist_cpu STATIC model.cpp roles.cpp sgd.cpp shard_gradients.cpp tasks.cpp
            tfrecords.cpp train.cpp)
lockstep_own_target(fashion_mnist_cpu)
target_link_libraries(fashion_mnist_cpu PUBLIC fashion_mnist_common lockstep::records)
lockstep_example_uses_eigen(fashion_mnist_cpu model.cpp)

lockstep_add_program(fashion_mnist main.cpp)
target_link_libraries(fashion_mnist PRIVATE fashion_mnist_cpu)

# Every replica applies the update for itself, so it must round alike on every CPU: no fused multiply-add.
set_property(SOURCE sgd.cpp weights.cpp APPEND PROPERTY COMPILE_OPTIONS -fno-fast-math -ffp-contract=off)
# g++ needs both to vectorise a loop of unknown length with a comparison in it. Neither changes a result.
set_property(SOURCE sgd.cpp APPEND PROPERTY COMPILE_OPTIONS -O3 -fno-trapping-math)

# The benchmark compiles this itself. The target is for clang-tidy.
add_library(compile_bench_input OBJECT EXCLUDE_FROM_ALL edited.cpp)
lockstep_own_target(compile_bench_input)

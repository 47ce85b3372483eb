# A project of its own, to copy: cmake -S examples/c_trainer -B build/c_trainer -DCMAKE_PREFIX_PATH=LOCKSTEP_PREFIX
cmake_minimum_required(VERSION 3.22)
project(c_trainer LANGUAGES C CXX)
find_package(lockstep 0.1 REQUIRED)

# PRIVATE, so that C++20 is asked only of this file.
add_library(lockstep_shim STATIC shim.cpp)
target_link_libraries(lockstep_shim PRIVATE lockstep::compiled)

add_executable(c_trainer trainer.c)
target_link_libraries(c_trainer PRIVATE lockstep_shim)

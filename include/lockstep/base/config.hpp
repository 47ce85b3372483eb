// The language version, and the choice between header-only and separate compilation.
#pragma once

#if __cplusplus < 202002L
// A missing file stops the compiler at once. After an #error it would go on, and print hundreds more.
#include <lockstep needs C++20: compile with -std=c++20>
#endif

// LOCKSTEP_DECL goes on the declaration of a function whose body is in an impl/*.ipp file. By default the header
// includes that file. With LOCKSTEP_SEPARATE_COMPILATION, only <lockstep/src.hpp> does.
//
// The variable is thread-local in one mode only, so a linker refuses to join the two, and prints its name.
extern "C" {
#ifdef LOCKSTEP_SEPARATE_COMPILATION
#define LOCKSTEP_DECL
[[gnu::used]] inline thread_local char lockstep_separate_compilation_must_be_set_in_all_files_or_none = 0;
#else
#define LOCKSTEP_DECL inline
[[gnu::used]] inline char lockstep_separate_compilation_must_be_set_in_all_files_or_none = 0;
#endif
}

#define DOCTEST_CONFIG_IMPLEMENT
#include <doctest/doctest.h>

#include <cstdlib>

int main(int argc, char** argv) {
  // As under ctest, so that a program that is started by hand keeps its workers' key out of the home folder too.
  ::setenv("XDG_CONFIG_HOME", LOCKSTEP_TEST_CONFIGURATION, 1);  // NOLINT(concurrency-mt-unsafe): there is one thread
  return doctest::Context{argc, argv}.run();
}

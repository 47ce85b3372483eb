#include <cstdio>
#include <lockstep/lockstep.hpp>

float train_any(lockstep::AnyReplica<lockstep::Cpu>& replica);

int main() try {
  for (const char* name : {"single", "mirror", "multi"}) {
    std::printf("%g ", static_cast<double>(lockstep::with_strategy<lockstep::Cpu>(name, train_any).back()));
  }
} catch (const lockstep::Error& error) {
  std::puts(error.what());
  return 1;
}

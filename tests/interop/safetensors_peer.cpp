// lockstep's side of safetensors_test.py: loads the sample's tensors from FILE, if given, and saves it in FOLDER.
//   safetensors_peer FOLDER [FILE]
#include <cstdio>
#include <exception>
#include <lockstep/strategy/mirrored.hpp>
#include <lockstep/train/checkpoints.hpp>
#include <lockstep/train/load_tensors.hpp>

#include "train/sample_state.hpp"

int main(int argc, char** argv) {
  try {
    if (argc < 2) throw lockstep::ConfigError{"this is a part of safetensors_test.py; run that"};
    lockstep::Mirrored<lockstep::Cpu>{{.replicas = 3}}.run([&](auto& replica) {
      lockstep::test::SampleState sample{replica, 1};
      const lockstep::State state{replica, sample.list()};
      lockstep::Checkpoints checkpoints{state, argv[1]};
      const auto saved = checkpoints.restore();
      if (argc > 2) lockstep::load_tensors(state, argv[2], {.except = {"runs", "scalar", "flags", "empty"}});
      checkpoints.save(saved ? saved->step + 1 : 1, lockstep::test::kSamplePosition);
    });
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}
